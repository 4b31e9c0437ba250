package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func (s *site) annotationsOfNode() map[string]string {
	keeper := nodeKeeper{client: s.Client, registry: s.engine.Registry != ""}
	assert.Must(keeper.reconcile(s.Context(), "", "a"))(s)
	node := &corev1.Node{}
	node.Name = "a"
	s.reload(node)
	return node.Annotations
}

func TestANodeStaysWhileItHasTheOnlyCopy(t *testing.T) {
	onNode := &api.Stored{Nodes: []string{"a"}}
	pushed := &api.Stored{Nodes: []string{"a"}, Reference: "reference"}
	for name, c := range map[string]struct {
		registry string
		status   api.SandboxStatus
		stays    bool
	}{
		"running, without a registry":   {"", api.SandboxStatus{Node: "a"}, true},
		"running, with one":             {"registry", api.SandboxStatus{Node: "a"}, false},
		"suspended, without a registry": {"", api.SandboxStatus{Saved: onNode}, true},
		"being pushed":                  {"registry", api.SandboxStatus{Node: "a", Saved: onNode}, true},
		"pushed":                        {"registry", api.SandboxStatus{Saved: pushed}, false},
		"failed":                        {"", api.SandboxStatus{Node: "a", Progress: api.Progress{Phase: api.Failed}}, false},
	} {
		s := newSite(t, c.registry)
		sandbox := &api.Sandbox{}
		s.add(sandbox, "{metadata: {name: agent}, spec: {template: base}}")
		sandbox.Status = c.status
		assert.Check(t, s.SetStatus(t.Context(), sandbox))
		for _, key := range keepers {
			assert.Equal(t, key+" for a sandbox that is "+name, s.annotationsOfNode()[key] == "true", c.stays)
		}
		assert.Check(t, s.Client.Delete(t.Context(), sandbox))
		assert.Equal(t, "the annotations once it is gone", len(s.annotationsOfNode()), 0)
	}
}

func TestANodeStaysForAPodsStateAndKeepsTheAdminsAnnotation(t *testing.T) {
	s := newSite(t, "")
	node := &corev1.Node{}
	node.Name = "a"
	s.reload(node)
	node.Annotations = map[string]string{keepers[0]: "true"}
	assert.Check(t, s.Client.Update(t.Context(), node))

	pod := s.keeper()
	s.run(pod)
	assert.Equal(t, "the annotation while the pod runs", s.annotationsOfNode()[keepers[1]], "true")
	s.stop(pod)
	assert.Equal(t, "the annotation for its state", s.annotationsOfNode()[keepers[1]], "true")
	assert.Check(t, s.Client.Delete(t.Context(), &s.snapshots()[0]))
	s.work()
	assert.Equal(t, "the annotations in the end", s.annotationsOfNode(), map[string]string{keepers[0]: "true"})
}
