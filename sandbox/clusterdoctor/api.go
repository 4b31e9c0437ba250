package clusterdoctor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// requestTimeout leaves room for a webhook, which may take 30 seconds.
const requestTimeout = time.Minute

// A server is an API server. It is asked in plain JSON, since the generated clients
// would double the size of the edera program and slow down the start of all its commands.
type server struct {
	client *http.Client
	base   *url.URL
	// user and group are whom the requests impersonate. user is empty for nobody.
	user, group string
}

func newServer(config *rest.Config) (server, error) {
	config = rest.CopyConfig(config)
	config.Timeout = requestTimeout
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return server{}, err
	}
	client, err := rest.HTTPClientFor(config)
	return server{client: client, base: base}, err
}

func (s server) as(user, group string) server {
	s.user, s.group = user, group
	return s
}

func (s server) get(ctx context.Context, path string, into any) error {
	return s.do(ctx, http.MethodGet, path, nil, nil, into)
}

// try sends a POST or a merge PATCH as a dry run, which passes through admission and stores nothing.
func (s server) try(ctx context.Context, method, path string, object, into any) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return s.do(ctx, method, path, url.Values{"dryRun": {metav1.DryRunAll}}, body, into)
}

func (s server) do(ctx context.Context, method, path string, query url.Values, body []byte, into any) error {
	target := s.base.JoinPath(path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	if s.user != "" {
		request.Header.Set("Impersonate-User", s.user)
	}
	if s.group != "" {
		request.Header.Set("Impersonate-Group", s.group)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return failure(response)
	}
	if err := json.NewDecoder(response.Body).Decode(into); err != nil {
		return fmt.Errorf("read the answer for %s: %w", path, err)
	}
	return nil
}

func failure(response *http.Response) error {
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&status) != nil || status.Message == "" {
		status.Message = "the server has answered " + response.Status
	}
	status.Code = int32(response.StatusCode)
	return &apierrors.StatusError{ErrStatus: status}
}

// list reads a collection page by page. selector has pairs of a parameter and its value.
func list[T any](ctx context.Context, s server, path string, selector ...string) ([]T, error) {
	query := url.Values{"limit": {"500"}}
	for i := 0; i < len(selector); i += 2 {
		query.Set(selector[i], selector[i+1])
	}
	var all []T
	for {
		var page struct {
			Metadata metav1.ListMeta
			Items    []T
		}
		if err := s.do(ctx, http.MethodGet, path, query, nil, &page); err != nil {
			return nil, err
		}
		all = append(all, page.Items...)
		if page.Metadata.Continue == "" {
			return all, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// lacksRight reports whether authorization has refused a request, and not admission. Both have one code.
func lacksRight(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), `forbidden: User "`)
}

func mayNotImpersonate(err error) bool {
	return lacksRight(err) && strings.Contains(err.Error(), "cannot impersonate")
}
