package resource

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func TestWatchersHearOfEachWriteToTheirOwnObject(t *testing.T) {
	var watchers Watchers
	files := Files{Dir: t.TempDir(), Written: watchers.Notify}
	name := metav1.ObjectMeta{Namespace: "team", Name: "a"}
	sandbox := &api.Sandbox{ObjectMeta: name}
	written, stop := watchers.Watch(sandbox)
	expect := func(after string, want bool, err error) {
		t.Helper()
		assert.Check(t, err)
		assert.Equal(t, "whether it has heard of "+after, len(written) == 1, want)
		if want {
			<-written
		}
	}
	expect("another kind", false, files.Create(t.Context(), &api.Snapshot{ObjectMeta: name}))
	expect("the creation", true, files.Create(t.Context(), sandbox))
	sandbox.Status.Phase = api.Running
	expect("a new status", true, files.SetStatus(t.Context(), sandbox))
	expect("the removal", true, files.Delete(t.Context(), sandbox))
	stop()
	expect("a write after its stop", false, files.Create(t.Context(), &api.Sandbox{ObjectMeta: name}))
}
