package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/problem"
)

// endedHeader is on each error which says that a sandbox has ended, has failed or has never existed.
// The status cannot tell that, because E2B's clients expect a different one on each route.
const endedHeader = "Edera-Sandbox-Ended"

var statuses = map[problem.Kind]int{
	problem.Invalid:         http.StatusBadRequest,
	problem.Unauthenticated: http.StatusUnauthorized,
	problem.Denied:          http.StatusForbidden,
	problem.NotFound:        http.StatusNotFound,
	problem.Exists:          http.StatusConflict,
	problem.Conflict:        http.StatusConflict,
	otherRequest:            http.StatusConflict,
	problem.WrongState:      http.StatusConflict,
	problem.Exhausted:       http.StatusTooManyRequests,
	problem.NoSpace:         http.StatusInsufficientStorage,
	problem.Unsupported:     http.StatusNotImplemented,
	problem.Unavailable:     http.StatusServiceUnavailable,
	problem.TimedOut:        http.StatusGatewayTimeout,
}

// errorBody has E2B's format. E2B's clients read the status from its code field.
type errorBody struct {
	Code    int          `json:"code"`
	Message string       `json:"message"`
	Kind    problem.Kind `json:"error_code,omitempty"`
}

func describeError(err error) *errorBody {
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = problem.Exhausted.Errorf("the request is above the limit of %d bytes", large.Limit)
		return &errorBody{http.StatusRequestEntityTooLarge, err.Error(), problem.Exhausted}
	}
	kind := problem.KindOf(err)
	if status, ok := statuses[kind]; ok {
		return &errorBody{status, err.Error(), kind}
	}
	return &errorBody{http.StatusInternalServerError, err.Error(), problem.Internal}
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client has gone.
}

func writeError(w http.ResponseWriter, r *http.Request, err error) {
	body := describeError(err)
	if body.Code == http.StatusInternalServerError && r.Context().Err() == nil {
		log.G(r.Context()).WithError(err).Errorf("%.10q %.200q", r.Method, r.URL.Path)
	}
	if body.Kind == problem.TimedOut {
		// E2B's clients would repeat the request, although it has had all of its time and may still take effect.
		w.Header().Set("Should-Retry", "false")
	}
	markEnded(w.Header(), err)
	writeJSON(w, body.Code, body)
}

func markEnded(header http.Header, err error) {
	if ended(err) {
		header.Set(endedHeader, "true")
	}
}

// writeSandboxError answers a failed request to a sandbox. A Connect call gets a Connect error,
// and a person at a browser gets plain text.
func writeSandboxError(w http.ResponseWriter, r *http.Request, err error) {
	markEnded(w.Header(), err)
	if strings.HasPrefix(r.URL.Path, processService) || strings.HasPrefix(r.URL.Path, filesystemService) {
		_ = connect.NewErrorWriter().Write(w, r, connect.NewError(connectCode(err), err)) // The client has gone.
		return
	}
	body := describeError(err)
	if body.Kind == problem.Unavailable {
		body.Code = http.StatusBadGateway
	}
	if errors.Is(err, errExpired) {
		body.Kind = ""
	}
	if wantsPage(r) {
		http.Error(w, fmt.Sprintf("%d %s\n\n%s", body.Code, http.StatusText(body.Code), body.Message), body.Code)
		return
	}
	writeJSON(w, body.Code, body)
}

func toConnect(err error) error {
	if err == nil {
		return nil
	}
	result := connect.NewError(connectCode(err), err)
	markEnded(result.Meta(), err)
	return result
}

func connectCode(err error) connect.Code {
	code := connect.CodeResourceExhausted
	kind := problem.KindOf(err)
	// Every kind but NoSpace is spelt like a Connect code.
	if kind != problem.NoSpace && code.UnmarshalText([]byte(kind)) != nil {
		code = connect.CodeInternal
	}
	return code
}

// unsupported returns the error for a feature of E2B that the gateway lacks.
func unsupported(what, instead string) error {
	return problem.Unsupported.Errorf("%s is not supported: %s", what, instead)
}
