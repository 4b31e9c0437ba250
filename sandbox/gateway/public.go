package gateway

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	// maxLocated bounds the sandboxes whose namespaces a replica remembers.
	maxLocated = 10_000
	// The result of a search is used for keepLocated, or for keepMissing if it has found nothing.
	keepLocated = time.Hour
	keepMissing = 2 * time.Second
)

// servePublic answers a request to a port that has come without any credential.
func (g *Gateway) servePublic(w http.ResponseWriter, r *http.Request, id string, port uint16) error {
	v, err := g.checkPublic(r.Context(), id, port)
	if err != nil {
		return err
	}
	return g.visit(w, r, v, func(ctx context.Context) error {
		_, err := g.checkPublic(ctx, id, port)
		return err
	})
}

// checkPublic admits anybody to a port that the sandbox's template makes public now.
func (g *Gateway) checkPublic(ctx context.Context, id string, port uint16) (visitor, error) {
	v, err := g.findPublic(ctx, id, port)
	if problem.NotFound.Is(err) {
		return v, errPrivatePort
	}
	return v, err
}

func (g *Gateway) findPublic(ctx context.Context, id string, port uint16) (v visitor, err error) {
	namespace, err := g.namespaceOf(ctx, id)
	if err != nil {
		return v, err
	}
	s, err := resource.Get[api.Sandbox](ctx, g.backend, namespace, id)
	if err != nil {
		return v, err
	}
	if !s.Spec.Public || s.Status.Origin == nil {
		return v, errPrivatePort
	}
	template, err := engine.TemplateOf(ctx, g.backend, namespace, s.Status.Origin)
	if err != nil {
		return v, err
	}
	if !slices.Contains(template.Spec.PublicPorts, int32(port)) {
		return v, errPrivatePort
	}
	key, err := resource.Get[api.APIKey](ctx, g.backend, namespace, s.Labels[api.KeyLabel])
	return visitor{key: key, sandbox: s, port: port}, err
}

// namespaceOf finds a sandbox by its ID alone. If several namespaces have the ID, the oldest
// sandbox counts, so that nobody can take over the URL of another's.
func (g *Gateway) namespaceOf(ctx context.Context, id string) (string, error) {
	if !validName.MatchString(id) {
		return "", errPrivatePort
	}
	namespace, known := g.located.Get(id)
	if !known {
		if !g.searches.Allow() {
			return "", problem.Exhausted.Errorf("too many requests have no token; try again in a second")
		}
		var list api.SandboxList
		if err := g.backend.List(ctx, "", &list); err != nil {
			return "", err
		}
		found := slices.DeleteFunc(list.Items, func(s api.Sandbox) bool { return s.Name != id })
		keep := keepMissing
		namespace = ""
		if len(found) > 0 {
			oldest := slices.MinFunc(found, func(a, b api.Sandbox) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
			namespace, keep = oldest.Namespace, keepLocated
		}
		g.located.Add(id, namespace, keep)
	}
	if namespace == "" {
		return "", errPrivatePort
	}
	return namespace.(string), nil
}
