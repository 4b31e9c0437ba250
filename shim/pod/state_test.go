package pod_test

import (
	"context"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/containerd/api/types/task"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/consult"
	"github.com/edera-shim/edera/internal/assert"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

const (
	firstUID   = "11111111-1111-1111-1111-111111111111"
	secondUID  = "22222222-2222-2222-2222-222222222222"
	firstState = "pod-" + firstUID
)

// A controller answers each topic as the test has told it, and otherwise says yes.
type controller struct {
	answers sync.Map
	stop    func()
}

func (k *controller) say(topic consult.Topic, answer consult.Answer) { k.answers.Store(topic, answer) }

func runWithController(t *testing.T, test func(*testing.T, *ct.Containerd, *controller)) {
	t.Helper()
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		ctx, cancel := context.WithCancel(t.Context())
		k := &controller{}
		served := zt.Background(func() error {
			return consult.Serve(ctx, c.Node.Machine.Sockets, c.Node.Config(), func(_ context.Context, q consult.Question) consult.Answer {
				answer, _ := k.answers.LoadOrStore(q.Topic, consult.Answer{Verdict: consult.Yes})
				return answer.(consult.Answer)
			})
		})
		k.stop = sync.OnceFunc(func() {
			cancel()
			<-served
		})
		defer k.stop()
		synctest.Wait()
		test(t, c, k)
	})
}

func ofKubelet(uid string, annotations ...string) *cri.PodSandboxConfig {
	config := ct.PodConfig("db", annotations...)
	config.Metadata.Uid = uid
	config.Annotations[plan.KubeletAnnotation] = "api"
	return config
}

// runKeeper starts a kubelet's pod that keeps its state, with the workload of runWorkload.
func runKeeper(t *testing.T, c *ct.Containerd) stoppable {
	t.Helper()
	p := assert.Must(c.TryPod(t.Context(), ofKubelet(firstUID, "on-stop", "suspend")))(t)
	app := p.Start("app")
	p.Guest.Remember("counter", "7")
	assert.Check(t, p.Guest.WriteFile("/note", "written"))
	return stoppable{p, t, c, app}
}

func TestTheNextPodGoesOnAndUsesTheStateUp(t *testing.T) {
	runWithController(t, func(t *testing.T, c *ct.Containerd, k *controller) {
		first := runKeeper(t, c)
		first.stop(10 * time.Minute)
		first.Remove()
		assert.Equal(t, "the snapshots", stored(t, c), []string{firstState})

		k.say(consult.Start, consult.Answer{Verdict: consult.Yes, Resume: firstState})
		next := assert.Must(c.TryPod(t.Context(), ofKubelet(secondUID, "on-stop", "suspend")))(t)
		_, err := next.TryStart(ct.ContainerConfig("other"))
		assert.Fails(t, err, "does not match")
		assert.Equal(t, "the snapshots before anything has run", stored(t, c), []string{firstState})

		thaw := c.Node.Faults.Stall("agent.Pause")
		started := zt.Background(func() error {
			_, err := next.TryStart(ct.ContainerConfig("app"))
			return err
		})
		zt.StillWaiting(t, "the start", started)
		assert.Equal(t, "the snapshots just before the thaw", stored(t, c), nil)
		thaw()
		assert.Check(t, <-started)
		wantRunning(t, next)
	})
}

func TestAPodNeverStartsWithoutTheControllersWord(t *testing.T) {
	runWithController(t, func(t *testing.T, c *ct.Containerd, k *controller) {
		start := func() error {
			_, err := c.TryPod(t.Context(), ofKubelet(firstUID, "on-stop", "suspend"))
			return err
		}
		k.say(consult.Start, consult.Answer{Verdict: consult.No, Reason: "its image has changed"})
		assert.Fails(t, start(), "its image has changed")
		k.say(consult.Start, consult.Answer{Verdict: consult.Wait, Reason: "its node is fetching"})
		assert.Fails(t, start(), "its node is fetching")
		k.say(consult.Start, consult.Answer{Verdict: consult.Yes, Resume: firstState + "0"})
		assert.Fails(t, start(), "there is no snapshot")
		k.stop()
		assert.Fails(t, start(), "edera-controller does not answer")
	})
}

func TestAProbesKillRestartsOnlyTheContainer(t *testing.T) {
	runWithController(t, func(t *testing.T, c *ct.Containerd, k *controller) {
		s := runKeeper(t, c)
		s.Start("sidecar")
		k.say(consult.Signal, consult.Answer{Verdict: consult.No})
		s.stop(time.Hour)
		assert.Equal(t, "the exit code", c.ExitCode(s.app), 128+int32(syscall.SIGTERM))
		assert.Equal(t, "whether the sidecar runs", s.Guest.Process("sidecar").Running(), true)
		assert.Equal(t, "the snapshots", stored(t, c), nil)

		s.app = s.Start("app")
		k.say(consult.Signal, consult.Answer{Verdict: consult.Yes})
		s.stop(time.Hour)
		assert.Equal(t, "the saved containers", len(manifest(t, c, firstState).Running()), 2)
	})
}

func TestWithoutAnAnswerThePodIsSuspendedAndResumesItself(t *testing.T) {
	for name, silence := range map[string]func(*controller){
		"gone":      func(k *controller) { k.stop() },
		"undecided": func(k *controller) { k.say(consult.Signal, consult.Answer{Verdict: consult.Wait}) },
	} {
		t.Run(name, func(t *testing.T) {
			runWithController(t, func(t *testing.T, c *ct.Containerd, k *controller) {
				s := runKeeper(t, c)
				silence(k)
				s.stop(time.Hour)
				s.Remove()
				k.stop()

				again := ofKubelet(firstUID, "on-stop", "suspend")
				again.Metadata.Attempt = 1
				p := assert.Must(c.TryPod(t.Context(), again))(t)
				p.Start("app")
				wantRunning(t, p)
				assert.Equal(t, "the snapshots", stored(t, c), nil)
			})
		})
	}
}

func TestASavedPodExitsOnlyOnceItsSnapshotIsSafe(t *testing.T) {
	for name, end := range map[string]func(stoppable, *controller){
		"pushed":        func(_ stoppable, k *controller) { k.say(consult.Saved, consult.Answer{Verdict: consult.Yes}) },
		"killed":        func(s stoppable, _ *controller) { s.signal(syscall.SIGKILL) },
		"no controller": func(_ stoppable, k *controller) { k.stop() },
	} {
		t.Run(name, func(t *testing.T) {
			runWithController(t, func(t *testing.T, c *ct.Containerd, k *controller) {
				s := runKeeper(t, c)
				k.say(consult.Saved, consult.Answer{Verdict: consult.Wait})
				s.signal(syscall.SIGTERM)
				time.Sleep(10 * time.Minute)
				assert.Equal(t, "the snapshots", stored(t, c), []string{firstState})
				assert.Equal(t, "the status", status(t, s.Pod, s.app, ""), task.Status_RUNNING)
				end(s, k)
				assert.Equal(t, "the snapshot in the ending", s.ending().Snapshot, firstState)
			})
		})
	}
}

func TestAPodOfCrictlKeepsItsStateByItsName(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c, "on-stop", "suspend")
		containers := assert.Must(c.ListContainers(t.Context(), &cri.ListContainersRequest{}))(t)
		stoppable{p, t, c, containers.GetContainers()[0].GetId()}.stop(time.Hour)
		p.Remove()

		other := restore(t, c, "other", "on-stop", "suspend")
		assert.Equal(t, "the counter of a pod with another name", other.Guest.Recall("counter"), "")
		wantRunning(t, restore(t, c, "parent", "on-stop", "suspend"))
		assert.Equal(t, "the snapshots", stored(t, c), nil)
	})
}

func TestMistakesAboutAStateAreRefused(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		static := ofKubelet(firstUID, "on-stop", "suspend")
		static.Annotations[plan.KubeletAnnotation] = "file"
		for config, want := range map[*cri.PodSandboxConfig]string{
			static: "on a static pod is not supported",
			ofKubelet(firstUID, "on-stop", "hibernate"):                      "is not suspend",
			ofKubelet(firstUID, "on-stop", "suspend", "suspend-to", "other"): "cannot be combined",
			ofKubelet(secondUID, "resume-from", firstState):                  "only the next pod of its name and owner",
			ofKubelet(secondUID, "restore-from", firstState):                 "only the next pod of its name and owner",
		} {
			_, err := c.TryPod(t.Context(), config)
			assert.Fails(t, err, want)
		}
	})
}

func TestAPodIsRestoredFromASnapshotByItsResourcesName(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		assert.Must(runWorkload(t, c).Client.Snapshot(t.Context(), "snapshot-1"))(t)
		assert.Check(t, c.Node.Snapshots.SetAliases("default", "snapshot-1", []string{"before-upgrade"}))
		wantRunning(t, restore(t, c, "child", "restore-from", "before-upgrade"))
	})
}
