package nodeapi

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/problem"
)

const dialTimeout = time.Minute

// Client is the Node at an address. Each call has a connection of its own.
type Client struct {
	Address     string
	Credentials Credentials
}

// conn is a connection whose first bytes may have been read along with the answer.
type conn struct {
	*tls.Conn
	reader *bufio.Reader
}

func (c conn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c Client) unavailable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return problem.Unavailable.Errorf("the node at %s: %w", c.Address, err)
}

// exchange leaves the connection open after a success.
func (c Client) exchange(ctx context.Context, name string, request, result any) (conn, error) {
	config, err := c.Credentials.load()
	if err != nil {
		return conn{}, err
	}
	socket, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}).DialContext(ctx, "tcp", c.Address)
	if err != nil {
		return conn{}, c.unavailable(ctx, err)
	}
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	link, failed := conn{socket.(*tls.Conn), bufio.NewReader(socket)}, failure{}
	if err = link.roundTrip(ctx, name, request, result, &failed); err != nil {
		err = c.unavailable(ctx, err)
	} else if failed.Kind != "" {
		err = failed.Kind.Errorf("%s", failed.Message)
	}
	if err != nil {
		socket.Close()
	}
	return link, err
}

func (c conn) roundTrip(ctx context.Context, name string, request, result any, failed *failure) error {
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+ServerName+"/v1/"+name, bytes.NewReader(text))
	if err == nil {
		err = r.Write(c)
	}
	if err != nil {
		return err
	}
	resp, err := http.ReadResponse(c.reader, r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusSwitchingProtocols:
		return nil
	case http.StatusNotFound:
		*failed = failure{problem.Unsupported, "the node is from a release without " + name}
		return nil
	case http.StatusInternalServerError:
		result = failed
	}
	return json.NewDecoder(io.LimitReader(resp.Body, maxMessage)).Decode(result)
}

func call[Result any](ctx context.Context, c Client, name string, request any) (result Result, err error) {
	link, err := c.exchange(ctx, name, request, &result)
	if err == nil {
		link.Close()
	}
	return result, err
}

func (c Client) do(ctx context.Context, name string, request any) error {
	_, err := call[struct{}](ctx, c, name, request)
	return err
}

// Save implements Node.
func (c Client) Save(ctx context.Context, r Save) (Saved, error) {
	return call[Saved](ctx, c, "save", r)
}

// Transfer implements Node.
func (c Client) Transfer(ctx context.Context, r Transfer) error { return c.do(ctx, "transfer", r) }

// Remove implements Node.
func (c Client) Remove(ctx context.Context, snapshot Name) error {
	return c.do(ctx, "remove", snapshot)
}

// SetGrants implements Node.
func (c Client) SetGrants(ctx context.Context, g PodGrants) error { return c.do(ctx, "grants", g) }

// Denials implements Node.
func (c Client) Denials(ctx context.Context, pod Name) ([]Denial, error) {
	return call[[]Denial](ctx, c, "denials", pod)
}

// Mirror implements Node.
func (c Client) Mirror(ctx context.Context, file capability.File) (Info, error) {
	return call[Info](ctx, c, "mirror", file)
}

// Dial implements Node.
func (c Client) Dial(ctx context.Context, a Address) (net.Conn, error) {
	link, err := c.exchange(ctx, "dial", a, nil)
	if err != nil {
		return nil, err
	}
	return link, nil
}

// Hold implements Node.
func (c Client) Hold(ctx context.Context, g PodGrants, use func() error) error {
	link, err := c.exchange(ctx, "hold", g, nil)
	if err != nil {
		return err
	}
	defer link.Close()
	if err := use(); err != nil {
		return err
	}
	// The node closes its end once it has let go.
	if err = link.CloseWrite(); err == nil {
		_ = link.SetReadDeadline(time.Now().Add(dialTimeout)) // It is open.
		_, err = io.Copy(io.Discard, link)
	}
	if err != nil {
		return c.unavailable(ctx, err)
	}
	return nil
}
