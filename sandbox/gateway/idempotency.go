package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	idempotencyHeader = "Idempotency-Key"
	maxIdempotencyKey = 255
	// requestAnnotation holds the digest of the request that has created a sandbox with an Idempotency-Key.
	requestAnnotation = api.Group + "/request"
	// otherRequest is E2B's kind of error for an Idempotency-Key that comes with another request than before.
	otherRequest problem.Kind = "idempotency_request_mismatch"
)

// createOnce is create, except that requests with the same Idempotency-Key get the same sandbox. Its
// ID is derived from that key, so the repository lets only one request create it, at whichever replica.
func (t *tenant) createOnce(ctx context.Context, key string, r createRequest) (*api.Sandbox, error) {
	if key == "" {
		return t.create(ctx, r)
	}
	if len(key) > maxIdempotencyKey {
		return nil, problem.Invalid.Errorf("%s may have %d characters", idempotencyHeader, maxIdempotencyKey)
	}
	request, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	object := t.newObject()
	object.Name = strings.ToLower(base32.StdEncoding.EncodeToString(apikey.Derive(t.key, "create/"+key))[:idLength])
	object.Annotations = map[string]string{requestAnnotation: fmt.Sprintf("v1:%x", sha256.Sum256(request))}
	s, err := t.createdBefore(ctx, object)
	if s == nil && err == nil {
		s, err = t.createOrJoin(ctx, object, r)
	}
	if err != nil {
		return nil, err
	}
	return t.awaitCreate(ctx, s)
}

// createOrJoin creates a sandbox, or returns the one that another request has created at the same time.
func (t *tenant) createOrJoin(ctx context.Context, object metav1.ObjectMeta, r createRequest) (*api.Sandbox, error) {
	s, createErr := t.createAs(ctx, *object.DeepCopy(), r)
	if createErr == nil {
		return s, nil
	}
	// The other request's sandbox may have caused any error, for example by filling the key's limit.
	s, err := t.createdBefore(ctx, object)
	if s != nil || otherRequest.Is(err) {
		return s, err
	}
	return nil, createErr
}

// createdBefore returns the sandbox that an earlier request has created, or nil if none is known.
func (t *tenant) createdBefore(ctx context.Context, object metav1.ObjectMeta) (*api.Sandbox, error) {
	s, err := resource.Get[api.Sandbox](ctx, t.backend, t.namespace, object.Name)
	var cause string
	switch {
	case problem.NotFound.Is(err):
		cause = t.backend.EndOf(ctx, t.namespace, object.Name)
	case err != nil:
		return nil, err
	case s.Annotations[requestAnnotation] != object.Annotations[requestAnnotation]:
		return nil, otherRequest.Errorf("this %s has created the sandbox %s from a different request",
			idempotencyHeader, s.Name)
	case s.Status.Phase == api.Failed:
		cause = cmp.Or(api.EndOf(s), s.Status.Message)
	default:
		cause = api.EndOf(s)
	}
	if cause != "" {
		return nil, problem.WrongState.Errorf("this %s has created the sandbox %s, which has ended: %s",
			idempotencyHeader, object.Name, cause)
	}
	return s, nil
}
