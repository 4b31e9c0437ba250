package nodeapi

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/relay"
	"github.com/edera-shim/edera/internal/rpc"
)

const (
	// maxMessage has room for all the capabilities of a cluster.
	maxMessage = 64 << 20
	// switched is the answer that turns a connection into a stream.
	switched = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: edera\r\n\r\n"
)

// failure is the body of an answer with the status 500.
type failure struct {
	Kind    problem.Kind `json:"kind"`
	Message string       `json:"message"`
}

// Serve offers a node until ctx ends.
func Serve(ctx context.Context, listener net.Listener, c Credentials, node Node) error {
	mux := http.NewServeMux()
	handle(mux, "save", node.Save)
	handle(mux, "transfer", plain(node.Transfer))
	handle(mux, "remove", plain(node.Remove))
	handle(mux, "grants", plain(node.SetGrants))
	handle(mux, "denials", node.Denials)
	handle(mux, "mirror", node.Mirror)
	stream(mux, "dial", func(ctx context.Context, a Address, accept func() (net.Conn, error)) error {
		pod, err := node.Dial(ctx, a)
		if err != nil {
			return err
		}
		defer pod.Close()
		client, err := accept()
		if err == nil {
			relay.Join(ctx, client, pod)
		}
		return err
	})
	stream(mux, "hold", func(ctx context.Context, g PodGrants, accept func() (net.Conn, error)) error {
		return node.Hold(ctx, g, func() error {
			client, err := accept()
			if err == nil {
				_, err = io.Copy(io.Discard, client)
			}
			return err
		})
	})
	return rpc.ServeHTTP(ctx, c.Admit(listener, ClientName), mux)
}

func plain[Request any](method func(context.Context, Request) error) func(context.Context, Request) (struct{}, error) {
	return func(ctx context.Context, r Request) (struct{}, error) { return struct{}{}, method(ctx, r) }
}

func route[Request any](mux *http.ServeMux, name string, serve func(http.ResponseWriter, *http.Request, Request) error) {
	mux.HandleFunc("POST /v1/"+name, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessage))
		if err == nil {
			err = json.Unmarshal(text, &request)
		}
		if err != nil {
			err = problem.Invalid.Errorf("%w", err)
		} else {
			err = serve(w, r, request)
		}
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
			_ = json.NewEncoder(w).Encode(failure{problem.KindOf(err), err.Error()}) // The client has gone.
		}
	})
}

func handle[Request, Result any](mux *http.ServeMux, name string, method func(context.Context, Request) (Result, error)) {
	route(mux, name, func(w http.ResponseWriter, r *http.Request, request Request) error {
		result, err := method(r.Context(), request)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(result)
	})
}

// stream closes the connection when method returns. An error reaches the client
// only if it comes before accept.
func stream[Request any](mux *http.ServeMux, name string, method func(ctx context.Context, r Request, accept func() (net.Conn, error)) error) {
	route(mux, name, func(w http.ResponseWriter, r *http.Request, request Request) error {
		var client net.Conn
		// The request's own context would end when the client has no more to say.
		err := method(context.WithoutCancel(r.Context()), request, func() (_ net.Conn, err error) {
			if client, _, err = http.NewResponseController(w).Hijack(); err == nil {
				_, err = io.WriteString(client, switched)
			}
			return client, err
		})
		if client == nil {
			return err
		}
		client.Close()
		return nil
	})
}
