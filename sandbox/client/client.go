// Package client calls the sandbox API, as "edera sandbox" does. It runs on any system.
//
// Its errors have the kinds of package problem. Their text may come from a sandbox, which is hostile.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
)

const (
	defaultURL = "http://127.0.0.1:8800"
	maxError   = 64 << 10
)

// Client is a gateway's URL and an API key. It is safe for concurrent use.
type Client struct {
	url, key string
	http     *http.Client
}

// New returns a Client. An empty URL stands for a gateway on this machine.
func New(address, key string) (*Client, error) {
	address = strings.TrimRight(cmp.Or(strings.TrimSpace(address), defaultURL), "/")
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, problem.Invalid.Errorf("%.200q is not a URL such as https://HOST: set EDERA_API_URL", address)
	}
	key = strings.TrimSpace(key)
	if key == "" {
		return nil, problem.Unauthenticated.Errorf(`there is no API key: set EDERA_API_KEY to one from "edera key create"`)
	}
	// A redirect would take the key to another host.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{address, key, &http.Client{CheckRedirect: stay}}, nil
}

// send makes a request. The caller must close the body of its response, which has succeeded.
func (c *Client) send(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	request.Header = c.authorize(header)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, c.errorOf(response)
	}
	return response, nil
}

func (c *Client) authorize(header http.Header) http.Header {
	header.Set("X-Api-Key", c.key)
	return header
}

// failure is an error as the gateway sends it.
type failure struct {
	Message string       `json:"message"`
	Kind    problem.Kind `json:"error_code"`
}

func (f failure) err() error { return cmp.Or(f.Kind, problem.Internal).Errorf("%s", f.Message) }

func (c *Client) errorOf(response *http.Response) error {
	var f failure
	if json.NewDecoder(io.LimitReader(response.Body, maxError)).Decode(&f) != nil || f.Message == "" {
		return problem.Unavailable.Errorf("%s answers with the status %s, and not as a gateway does", c.url, response.Status)
	}
	return f.err()
}

// sendJSON is send for a route of the REST API.
func (c *Client) sendJSON(ctx context.Context, method, path, accept string, in any) (*http.Response, error) {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return nil, err
		}
	}
	return c.send(ctx, method, path, http.Header{"Content-Type": {"application/json"}, "Accept": {accept}}, &body)
}

// call sends in to a route, and decodes its answer into out. Either may be nil.
func (c *Client) call(ctx context.Context, method, path string, in, out any) error {
	_, err := c.exchange(ctx, method, path, in, out)
	return err
}

func (c *Client) exchange(ctx context.Context, method, path string, in, out any) (http.Header, error) {
	response, err := c.sendJSON(ctx, method, path, "application/json", in)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if out == nil {
		return response.Header, nil
	}
	if err := json.NewDecoder(response.Body).Decode(out); err != nil {
		return nil, problem.Unavailable.Errorf("read the answer of %s: %w", c.url, err)
	}
	return response.Header, nil
}

// pages returns all pages of a listing.
func pages[Item any](ctx context.Context, c *Client, path string, query url.Values) ([]Item, error) {
	all := []Item{}
	for {
		var page []Item
		header, err := c.exchange(ctx, http.MethodGet, path+"?"+query.Encode(), nil, &page)
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
		next := header.Get("X-Next-Token")
		if next == "" {
			return all, nil
		}
		query.Set("nextToken", next)
	}
}

// segment makes one segment of a path from a name. An escaped dot is not taken for a directory.
func segment(name string) string {
	return strings.ReplaceAll(url.PathEscape(cmp.Or(name, " ")), ".", "%2E")
}
