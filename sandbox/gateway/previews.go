package gateway

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/preview"
)

const (
	// previewParameter has the token in the query of a preview URL.
	previewParameter  = "edera_preview"
	defaultPreviewTTL = 3600
	// localDomain needs no DNS, because browsers resolve all names under it to loopback.
	localDomain = "localhost"
)

// previewRequest is the body of POST /sandboxes/{id}/previews.
type previewRequest struct {
	Port int32  `json:"port"`
	TTL  *int32 `json:"ttl"`
}

type previewView struct {
	URL       string    `json:"url"`
	Port      uint16    `json:"port"`
	ExpiresAt time.Time `json:"expiresAt"`
}

func createPreview(c call, r previewRequest) (any, error) {
	view, err := c.preview(c.Context(), c.Request, c.id(), r)
	if err != nil {
		return nil, err
	}
	return created{view}, nil
}

// preview signs a URL for a client that has reached the gateway with the request via.
func (t *tenant) preview(ctx context.Context, via *http.Request, id string, r previewRequest) (previewView, error) {
	s, err := t.get(ctx, id)
	if err != nil {
		return previewView{}, err
	}
	port, err := shownPort(r.Port)
	if err != nil {
		return previewView{}, err
	}
	ttl := *cmp.Or(r.TTL, new(int32(defaultPreviewTTL)))
	if ttl < 1 || ttl > maxTimeout {
		return previewView{}, problem.Invalid.Errorf("ttl must be from 1 to %d seconds", maxTimeout)
	}
	link, err := previewBase(t.options.Domain, via)
	if err != nil {
		return previewView{}, err
	}
	// A token has whole seconds, and must last for at least its ttl.
	expires := time.Unix(time.Now().Unix()+int64(ttl)+1, 0).UTC()
	link.Host = preview.Label(s, port) + "." + link.Host
	link.RawQuery = previewParameter + "=" + preview.Sign(t.key, s, port, expires)
	return previewView{link.String(), port, expires}, nil
}

func shownPort(number int32) (uint16, error) {
	if !api.MayShow(number) {
		return 0, problem.Invalid.Errorf("the port must be from 1 to 65535, and neither %d nor %d, which run code",
			api.CommandsPort, api.InterpreterPort)
	}
	return uint16(number), nil
}

// previewBase returns the URL under whose host the previews have theirs. via is the request for a preview.
func previewBase(domain string, via *http.Request) (url.URL, error) {
	reached := url.URL{Host: via.Host}
	host := strings.ToLower(reached.Hostname())
	if address, _ := netip.ParseAddr(host); address.IsLoopback() { // A name gives an address that is not loopback.
		host = localDomain
	}
	if domain == "" && host != localDomain {
		return url.URL{}, unsupported("a preview URL of a gateway without a domain",
			"each preview needs a host name of its own, so start the gateway with --domain, or reach it on loopback")
	}
	base := url.URL{Scheme: schemeOf(via), Host: strings.ToLower(cmp.Or(domain, localDomain)), Path: "/"}
	switch {
	case base.Port() != "":
	case host != base.Host && !strings.HasSuffix(host, "."+base.Host):
		// The client has come another way, perhaps from inside the cluster. So it says nothing of the viewer's.
		base.Scheme = "https"
	case reached.Port() != "":
		base.Host = net.JoinHostPort(base.Host, reached.Port())
	}
	return base, nil
}

// revokePreviews voids the preview URLs of the port in the request's path or, if that has none, of all ports.
func revokePreviews(c call) (any, error) {
	var port uint16
	if text := c.PathValue("port"); text != "" {
		number, _ := strconv.ParseInt(text, 10, 32) // What is no number is no port either.
		var err error
		if port, err = shownPort(int32(number)); err != nil {
			return nil, err
		}
	}
	_, err := c.change(c.Context(), c.id(), func(s *api.Sandbox) error {
		revoked := &s.Spec.RevokedPreviews
		if port == 0 {
			revoked.RevokeAll()
			return nil
		}
		revoked.Revoke(port)
		if len(revoked.Ports) > api.MaxPorts {
			return problem.Exhausted.Errorf(
				"the previews of %d single ports have been revoked, which is the limit: revoke those of all ports", api.MaxPorts)
		}
		return nil
	})
	return nil, err
}
