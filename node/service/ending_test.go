package service_test

import (
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/node/service"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

var (
	pod    = nodeapi.Name{Namespace: "default", Name: "sandbox"}
	asleep = nodeapi.Name{Namespace: "default", Name: "asleep"}
)

type rig struct {
	*service.Service
	*ct.Containerd
	t *testing.T
}

func run(t *testing.T, test func(*testing.T, rig)) {
	t.Helper()
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		node := &service.Service{Machine: c.Node.Machine, Config: c.Node.Config(), Snapshots: c.Node.Snapshots}
		test(t, rig{node, c, t})
	})
}

func (r rig) start() (_ *ct.Pod, container string) {
	p := r.RunPod(pod.Name, "suspend-to", asleep.Name)
	return p, p.Start("app")
}

func (r rig) ending(started time.Time) (nodeapi.Ending, error) {
	return r.Ending(r.t.Context(), nodeapi.EndingQuery{Pod: pod, Snapshot: asleep.Name, Started: started})
}

func (r rig) cause() string { return assert.Must(r.ending(time.Now()))(r.t).Cause }

func TestEndingIsUnavailableUntilTheSuspendIsStored(t *testing.T) {
	run(t, func(t *testing.T, r rig) {
		p, app := r.start()
		wantUnavailable := func() {
			_, err := r.ending(time.Now())
			assert.Equal(t, "the kind of error", problem.KindOf(err), problem.Unavailable)
		}
		wantUnavailable()
		release := r.Node.Faults.Stall("disk.Clone")
		stopped := zt.Background(func() error {
			_, err := r.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: app, Timeout: 3600})
			return err
		})
		zt.StillWaiting(t, "the stop", stopped)
		wantUnavailable()
		release()
		assert.Check(t, <-stopped)
		assert.Equal(t, "whether it was saved", assert.Must(r.ending(time.Now()))(t).Saved != nil, true)

		p.Remove()
		assert.Check(t, r.Remove(t.Context(), asleep))
		assert.Equal(t, "the cause", r.cause(), `it was suspended to the snapshot "asleep", which has been removed`)
	})
}

func TestEndingOutlastsThePodUntilItsNameIsTaken(t *testing.T) {
	run(t, func(t *testing.T, r rig) {
		p, _ := r.start()
		assert.Must(p.Client.Suspend(t.Context(), "by-hand"))(t)
		p.Remove()
		assert.Equal(t, "the cause", r.cause(), `its pod was suspended on its node to the snapshot "by-hand"`)
		r.RunPod(pod.Name).Remove()
		assert.Equal(t, "the cause for the next pod", r.cause(), "")
	})
}

func TestEndingTellsAKilledShimFromARestart(t *testing.T) {
	run(t, func(t *testing.T, r rig) {
		ref := record.PodRef{ID: "id", Namespace: pod.Namespace, Name: pod.Name}
		claim := assert.Must(record.Claim(r.Config, record.Record{PodRef: ref, Shim: "/gone"}))(t)
		assert.Check(t, record.NoteEnding(r.Config, ref, record.Ending{}), claim.Close())
		assert.Equal(t, "the cause before the zone is reaped", r.cause(), "its shim was killed")
		assert.Check(t, record.Reap(r.Machine, r.Config, ref.UUID()))
		assert.Equal(t, "the cause afterwards", r.cause(), "its shim was killed")

		// A restart takes the record, and leaves the note of the start.
		assert.Check(t, record.NoteEnding(r.Config, ref, record.Ending{}))
		assert.Equal(t, "the cause", r.cause(), "its node restarted without an orderly shutdown")
	})
}

func TestEndingWithoutANoteGoesByTheTimeOfBoot(t *testing.T) {
	run(t, func(t *testing.T, r rig) {
		ending := assert.Must(r.ending(time.Now().AddDate(-20, 0, 0)))(t)
		assert.Equal(t, "the cause", ending.Cause, "its node restarted without an orderly shutdown")
		assert.Equal(t, "the cause without a start", assert.Must(r.ending(time.Time{}))(t).Cause, "")
	})
}

func TestImagePrefersTheNameOnlyForTheSavedImage(t *testing.T) {
	run(t, func(t *testing.T, r rig) {
		_, err := r.Image(t.Context(), nodeapi.ImageQuery{Snapshot: asleep})
		assert.Equal(t, "the kind of error without the snapshot", problem.KindOf(err), problem.NotFound)
		p, _ := r.start()
		assert.Must(p.Client.Suspend(t.Context(), asleep.Name))(t)
		id := r.Pull(ct.Image)
		r.Pull("moved")
		for preferred, want := range map[string]string{ct.Image: ct.Image, "moved": id, "removed": id, "": id} {
			image := assert.Must(r.Image(t.Context(), nodeapi.ImageQuery{Snapshot: asleep, Preferred: preferred}))(t)
			assert.Equal(t, "the image in place of "+preferred, image, want)
		}
	})
}
