package local

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/snapshotter/registry/registrytest"
)

var deletesOff = registrytest.Quirks{DeleteTag: http.StatusMethodNotAllowed, DeleteDigest: http.StatusMethodNotAllowed}

// deleteSnapshot takes the snapshot "saved", and deletes it while the registry has some quirks.
// It returns its reference.
func (c *cluster) deleteSnapshot(quirks registrytest.Quirks) string {
	t := c.t
	c.runSandbox()
	s := &api.Snapshot{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "saved"}}
	s.Spec.Sandbox = "agent"
	assert.Check(t, c.Create(t.Context(), s))
	c.settle()
	s = assert.Must(resource.Get[api.Snapshot](t.Context(), c, "default", "saved"))(t)
	assert.Equal(t, "the phase", s.Status.Phase, api.Saved)
	c.registry.SetQuirks(quirks)
	assert.Check(t, c.Delete(t.Context(), s))
	return s.Status.Stored.Reference
}

func (c *cluster) snapshotGoes() bool {
	time.Sleep(20 * time.Minute)
	_, err := resource.Get[api.Snapshot](c.t.Context(), c, "default", "saved")
	return problem.NotFound.Is(err)
}

func (c *cluster) leftInRegistry(object string) string {
	if message, ok := c.warnings.Load(object + " LeftInRegistry"); ok {
		return fmt.Sprint(message)
	}
	return ""
}

func TestSnapshotThatTheRegistryKeepsGoesWithAWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		reference := c.deleteSnapshot(deletesOff)
		assert.Equal(t, "whether the snapshot goes", c.snapshotGoes(), true)
		assert.Contains(t, "the warning", c.leftInRegistry("saved"), reference+"@sha256:", "stays", "405")
	})
}

func TestSnapshotWaitsForARegistryThatIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.deleteSnapshot(registrytest.Quirks{Every: http.StatusServiceUnavailable})
		assert.Equal(t, "whether the snapshot goes meanwhile", c.snapshotGoes(), false)
		c.registry.SetQuirks(registrytest.Quirks{KeepsTagged: true})
		assert.Equal(t, "whether the snapshot goes afterwards", c.snapshotGoes(), true)
		assert.Equal(t, "what is left in the registry", c.registry.Tags()+c.registry.Manifests(), 0)
		assert.Equal(t, "the warning", c.leftInRegistry("saved"), "")
	})
}

func TestResumedSandboxIsWarnedOfItsOldSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.runSandbox()
		c.drained.Store(true)
		c.settle()
		c.registry.SetQuirks(registrytest.Quirks{DeleteDigest: http.StatusForbidden})
		c.wantResumeOnB()
		assert.Contains(t, "the warning", c.leftInRegistry("agent"), c.registry.Host+"/default@sha256:", "403")
		assert.Equal(t, "the snapshots still to remove", len(c.settle().Status.Obsolete), 0)
	})
}
