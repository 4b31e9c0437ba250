package gateway

import (
	"context"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// asked is the outcome of something that may take long in a sandbox, and is logged before it begins.
const asked = "asked"

// An act is a change that a key has asked for.
type act struct {
	// what is a route or a tool.
	what string
	// target is the sandbox, or the path of the request, as the client has named it.
	target, outcome, client string
}

func outcomeOf(err error) string {
	if err == nil {
		return "done"
	}
	return string(problem.KindOf(err))
}

// audit logs an act. The line has no variable, command, path in a sandbox or query, since those may hold secrets.
func (t *tenant) audit(ctx context.Context, a act) {
	fields := log.Fields{
		"key":     t.namespace + "/" + t.key.Name,
		"action":  printable.Line(a.what, 100),
		"outcome": a.outcome,
	}
	made, _ := t.made.Load().(string)
	for name, value := range map[string]string{"target": a.target, "client": a.client, "made": made, "by": t.credential()} {
		if value != "" {
			fields[name] = printable.Line(value, 300)
		}
	}
	log.G(ctx).WithFields(fields).Info("audit")
}

// credential says what a request has had in place of the key itself, if anything.
func (t *tenant) credential() string {
	switch {
	case t.byVisitor:
		return "visitor"
	case t.byToken:
		return "token"
	}
	return ""
}

// store creates a resource, and notes it for the request's line in the audit log.
func (t *tenant) store(ctx context.Context, o api.Object) error {
	err := t.backend.Create(ctx, o)
	if err == nil {
		t.made.Store(resource.KindOf(o) + "/" + o.GetName())
	}
	return err
}

// changesInside has the routes of a sandbox that are logged. Input to a command is not, since it comes by the keystroke.
var changesInside = map[string]bool{
	"POST " + processService + "Start":      true,
	"POST " + processService + "SendSignal": true,
	"POST " + filesystemService + "MakeDir": true,
	"POST " + filesystemService + "Move":    true,
	"POST " + filesystemService + "Remove":  true,
	"POST /files":                           true,
	"POST /files/archive":                   true,
	"GET /tunnel":                           true,
}

// isChangeInside reports whether a request to a sandbox's port is one that the audit log has.
func isChangeInside(port uint16, route string) bool {
	return port == api.CommandsPort && changesInside[route] || port == api.InterpreterPort && route == "POST /execute"
}
