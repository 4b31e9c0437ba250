package model

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"
)

// A request is one of the REST API, or one for a sandbox's files.
type request struct {
	// route is the method and the path.
	route string
	// body is sent as it is if it is a string, and otherwise as JSON.
	body any
	// sandbox is set for a request for files.
	sandbox string
	// patience is how long the client waits before it hangs up. 0 means for as long as it takes.
	patience time.Duration
}

type object = map[string]any

// An answer is what a client has got. Its status is 0 if the client has hung up, or
// the gateway was killed.
type answer struct {
	status int
	body   string
	header http.Header
}

func (a answer) lost() bool { return a.status == 0 }

func (a answer) ok() bool { return a.status/100 == 2 }

func (a answer) String() string {
	switch {
	case a.lost():
		return "no answer"
	case a.ok():
		return fmt.Sprint(a.status)
	}
	return fmt.Sprint(a.status, " ", a.message())
}

// message returns the text of an error.
func (a answer) message() string {
	var body struct{ Message string }
	if json.Unmarshal([]byte(a.body), &body) != nil {
		return a.body
	}
	return body.Message
}

type sandboxView struct {
	SandboxID, State, Status, Reason string
	EndAt                            time.Time
	Metadata                         struct{ Mark string }
	Capabilities                     []string
}

type snapshotView struct {
	SnapshotID, SandboxID string
	Names                 []string
}

func (v snapshotView) name() string { return strings.Join(v.Names, ",") }

// serve passes a request to a gateway's handler.
func (p *process) serve(key string, r request) (a answer) {
	ctx := p.alive
	if r.patience > 0 {
		var hangUp context.CancelFunc
		ctx, hangUp = context.WithCancel(ctx)
		defer hangUp()
		defer time.AfterFunc(r.patience, hangUp).Stop()
	}
	if ctx.Err() != nil {
		return answer{}
	}
	body, isText := r.body.(string)
	if !isText && r.body != nil {
		text, _ := json.Marshal(r.body) // It has only strings, numbers and booleans.
		body = string(text)
	}
	method, path, _ := strings.Cut(r.route, " ")
	sent := httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body))
	sent.Header.Set("X-API-Key", key)
	if r.sandbox != "" {
		sent.Header.Set("E2b-Sandbox-Id", r.sandbox)
	}
	// This is how a handler breaks the connection in the middle of an answer.
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // net/http does the same.
			panic(cause)
		}
	}()
	response := httptest.NewRecorder()
	p.handler.ServeHTTP(response, sent)
	if ctx.Err() != nil {
		return answer{}
	}
	return answer{response.Code, response.Body.String(), response.Header()}
}

// send makes a request as a tenant. Other clients may use the model until the answer has come.
func (w *world) send(t *tenant, r request) (a answer) {
	gateway := w.gateway
	w.unlocked(func() { a = gateway.serve(t.key, r) })
	return a
}

// decode reads the body of a successful answer.
func decode[T any](w *world, a answer) (value T) {
	if err := json.Unmarshal([]byte(a.body), &value); err != nil {
		w.violated("the answer %q is not what the API describes: %v", a.body, err)
	}
	return value
}
