package gateway

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/edera-shim/edera/internal/assert"
)

const testDelay, testTimeout = 15 * time.Second, 5 * time.Minute

// A drainRig is a gateway with one more route, /stream. That sends "done" after the time in its query,
// on a connection that it takes over if the request asks for an upgrade.
type drainRig struct {
	*testing.T
	client  *http.Client
	stop    context.CancelFunc
	stopped chan error
}

func stream(w http.ResponseWriter, r *http.Request) {
	out := io.Writer(w)
	if r.Header.Get("Upgrade") == "" {
		_ = http.NewResponseController(w).Flush()
	} else {
		w.Header().Add("Connection", "Upgrade")
		w.Header().Set("Upgrade", "test")
		w.WriteHeader(http.StatusSwitchingProtocols)
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		out = conn
	}
	length, _ := time.ParseDuration(r.URL.RawQuery)
	select {
	case <-time.After(length):
		_, _ = io.WriteString(out, "done")
	case <-r.Context().Done():
	}
}

func newDrainRig(t *testing.T) drainRig {
	listener := bufconn.Listen(4096)
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) }
	ctx, stop := context.WithCancel(t.Context())
	r := drainRig{t, &http.Client{Transport: &http.Transport{DialContext: dial}}, stop, make(chan error, 1)}
	mux := http.NewServeMux()
	mux.Handle("/", New(nil, Options{}))
	mux.HandleFunc("/stream", stream)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	serve := func() error { return server.Serve(listener) }
	go func() {
		r.stopped <- serveAndDrain(ctx, server, serve, Options{DrainDelay: testDelay, DrainTimeout: testTimeout})
	}()
	return r
}

func (r drainRig) get(path, upgrade string) (*http.Response, error) {
	request := assert.Must(http.NewRequestWithContext(r.Context(), http.MethodGet, "http://gateway"+path, nil))(r)
	if upgrade != "" {
		request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {upgrade}}
	}
	return r.client.Do(request)
}

// status returns the status of a request, and whether its connection ends with it.
func (r drainRig) status(path string) (status int, last bool) {
	resp, err := r.get(path, "")
	if err != nil {
		return 0, true
	}
	defer resp.Body.Close()
	return resp.StatusCode, resp.Close
}

func TestDrainingGatewayIsNotReadyButServes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newDrainRig(t)
		status, last := r.status("/health")
		assert.Equal(t, "the probe's status", status, http.StatusNoContent)
		assert.Equal(t, "whether the connection ends", last, false)

		r.stop()
		time.Sleep(testDelay - time.Second)
		status, _ = r.status("/health")
		assert.Equal(t, "the probe's status in the delay", status, http.StatusServiceUnavailable)
		status, last = r.status("/stream?0s")
		assert.Equal(t, "a request's status in the delay", status, http.StatusOK)
		assert.Equal(t, "whether the connection ends in the delay", last, true)

		assert.Check(t, <-r.stopped)
		status, _ = r.status("/stream?0s")
		assert.Equal(t, "a request's status afterwards", status, 0)
	})
}

func TestDrainWaitsForStreamsUntilItsTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		upgrade, body string
		length, drain time.Duration
		broken        bool
	}{
		"a stream that ends":    {body: "done", length: time.Minute, drain: time.Minute},
		"a WebSocket that ends": {upgrade: "test", body: "done", length: time.Minute, drain: time.Minute},
		"a long stream":         {length: time.Hour, drain: testDelay + testTimeout, broken: true},
		"a long WebSocket":      {upgrade: "test", length: time.Hour, drain: testDelay + testTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newDrainRig(t)
				resp, err := r.get("/stream?"+c.length.String(), c.upgrade)
				assert.Check(t, err)
				defer resp.Body.Close()
				start := time.Now()
				r.stop()
				assert.Check(t, <-r.stopped)
				assert.Equal(t, "the drain's length", time.Since(start).Truncate(time.Second), c.drain)
				body, err := io.ReadAll(resp.Body)
				assert.Equal(t, "the body", string(body), c.body)
				assert.Equal(t, "whether the client sees an error", err != nil, c.broken)
			})
		})
	}
}
