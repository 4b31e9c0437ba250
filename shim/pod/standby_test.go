package pod_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	api "github.com/edera-shim/edera/proto/snapshot/v1"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

func standBy(t *testing.T, c *ct.Containerd, name string, annotations ...string) (_ *ct.Pod, container string) {
	t.Helper()
	p := c.RunPod(name, append(annotations, "standby", "true")...)
	return p, p.Start("app")
}

func claimFor(sandbox string, grants ...string) *api.ClaimRequest {
	return &api.ClaimRequest{Name: sandbox + "-0", Hostname: sandbox, Grants: grants, SuspendTo: sandbox + "-asleep"}
}

func recordOf(t *testing.T, c *ct.Containerd, p *ct.Pod) record.Record {
	return assert.Must(record.Find(assert.Must(record.List(c.Node.Config()))(t), p.ID))(t)
}

func wantStandingBy(t *testing.T, c *ct.Containerd, p *ct.Pod) {
	t.Helper()
	assert.Equal(t, "whether the pod is ready", p.Ready(), true)
	assert.Equal(t, "whether it is frozen", p.Guest.Frozen(), true)
	assert.Equal(t, "whether it has a network", p.Guest.Connected(), false)
	assert.Equal(t, "its grants", assert.Must(p.Client.Grants(t.Context()))(t).GetGranted(), nil)
	assert.Equal(t, "its record", recordOf(t, c, p), p.Client.Pod)
}

func TestStandbyPodDoesNothingUntilItIsClaimed(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		c.Node.AddCapability("database", "10.20.0.0/24")
		saveAndChange(t, runWorkload(t, c))
		p, app := standBy(t, c, "standby", "identity", "spiffe")
		wantStandingBy(t, c, p)
		assert.Equal(t, "its servers for identity", c.Node.Count("link.Listen"), 2) // Each pod serves shares.

		const refusal = "standby pod"
		_, err := p.Client.Grant(t.Context(), "database")
		assert.Fails(t, err, refusal)
		_, err = p.Client.Snapshot(t.Context(), "early")
		assert.Fails(t, err, refusal)
		_, err = p.Client.Load(t.Context(), "saved", "")
		assert.Fails(t, err, refusal)
		spec := asAny(t, specs.Process{Args: []string{"shell"}})
		_, err = p.Tasks.Exec(t.Context(), &taskapi.ExecProcessRequest{ID: app, ExecID: "shell", Spec: spec})
		assert.Fails(t, err, refusal)
		_, err = p.TryStart(ct.ContainerConfig("second"))
		assert.Fails(t, err, refusal)
		for _, annotation := range [][]string{{"capabilities", "database"}, {"restore-from", "saved"}, {"suspend-to", "x"}} {
			_, err = c.TryPod(t.Context(), ct.PodConfig("wrong", append(annotation, "standby", "true")...))
			assert.Fails(t, err, refusal)
		}
	})
}

func TestClaimGivesEachSandboxItsOwn(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		c.Node.AddCapability("database", "10.20.0.0/24")
		first, app := standBy(t, c, "standby-1", "identity", "spiffe")
		second, _ := standBy(t, c, "standby-2", "identity", "spiffe")
		booted := first.Guest.Identity().GetEntropy()
		assert.Must(first.Client.Claim(t.Context(), claimFor("one", "database")))(t)
		assert.Must(second.Client.Claim(t.Context(), claimFor("two")))(t)

		for name, p := range map[string]*ct.Pod{"one": first, "two": second} {
			assert.Equal(t, "the host name", p.Guest.Hostname(), name)
			assert.Equal(t, "whether it runs", p.Guest.Process("app").Running(), true)
			assert.Equal(t, "whether it has the grant", p.Guest.CanReach("10.20.0.1:80"), name == "one")
			assert.Equal(t, "its name on the node", recordOf(t, c, p).Name, name+"-0")
		}
		assert.Equal(t, "whether its entropy is new", string(first.Guest.Identity().GetEntropy()) != string(booted), true)
		assert.Equal(t, "the servers for shares and identity", c.Node.Count("link.Listen"), 4)

		assert.Must(first.Client.Claim(t.Context(), claimFor("one", "database")))(t)
		_, err := first.Client.Claim(t.Context(), claimFor("three"))
		assert.Fails(t, err, "another sandbox has claimed it")

		// From now on a stop suspends the pod, as the sandbox's own.
		assert.Must(c.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: app, Timeout: 3600}))(t)
		saved := manifest(t, c, "one-asleep").Pod.Config.Value
		assert.Equal(t, "the saved name", saved.GetMetadata().GetName(), "one-0")
		assert.Equal(t, "the saved annotations", saved.GetAnnotations(),
			map[string]string{plan.Capabilities: "database", plan.Identity: "spiffe"})
	})
}

func TestClaimLoadsAChildOrResumes(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		c.Node.AddCapability("database", "10.20.0.0/24")
		parent := runWorkload(t, c, "capabilities", "database")
		assert.Must(parent.Client.Snapshot(t.Context(), "running"))(t)
		assert.Must(parent.Client.Suspend(t.Context(), "asleep"))(t)
		claim := func(sandbox, snapshot string, resume bool) (*ct.Pod, error) {
			p, _ := standBy(t, c, "standby-"+sandbox)
			request := claimFor(sandbox)
			request.Snapshot, request.Resume = snapshot, resume
			if _, err := p.Client.Claim(t.Context(), request); err != nil {
				wantStandingBy(t, c, p)
				return nil, err
			}
			p.Guest = c.Node.Guest(sandbox)
			wantRunning(t, p)
			assert.Equal(t, "whether it has the snapshot's grant", p.Guest.CanReach("10.20.0.1:80"), false)
			assert.Equal(t, "whether it is the same sandbox", recordOf(t, c, p).Sandbox == parent.Client.Pod.Sandbox, resume)
			return p, nil
		}
		assert.Must(claim("child", "running", false))(t)
		assert.Must(claim("resumed", "asleep", true))(t)
		_, err := claim("twin", "asleep", true)
		assert.Fails(t, err, "only one may be live")
		_, err = claim("wrong", "running", true)
		assert.Fails(t, err, "not that of a suspended pod")
	})
}

func TestClaimRefuses(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		ordinary := restore(t, c, "taken-0")
		_, err := ordinary.Client.Claim(t.Context(), claimFor("one"))
		assert.Fails(t, err, "not a standby pod")

		p, _ := standBy(t, c, "standby")
		for want, request := range map[string]*api.ClaimRequest{
			"already goes by the name taken-0": claimFor("taken"),
			"missing":                          claimFor("one", "missing"),
			"is not the name of a pod":         {Name: "a/b", Hostname: "one"},
			"hostname":                         {Name: "one-0", Hostname: "two words"},
			"is not a name":                    {Name: "one-0", Hostname: "one", SuspendTo: "../x"},
			"a resume needs a snapshot":        {Name: "one-0", Hostname: "one", Resume: true},
			"there is no snapshot":             {Name: "one-0", Hostname: "one", Snapshot: "absent"},
		} {
			_, err := p.Client.Claim(t.Context(), request)
			assert.Fails(t, err, want)
			wantStandingBy(t, c, p)
		}

		assert.Must(p.Client.Claim(t.Context(), claimFor("one")))(t)
		_, err = c.TryPod(t.Context(), ct.PodConfig("one-0"))
		assert.Fails(t, err, "already goes by the name one-0")
	})
}

func TestClaimWithASnapshotFailsCleanlyAtEachStep(t *testing.T) {
	zt.FailEachStep(t, oldZoneSteps, func(t *testing.T, node *zt.Node) zt.Operation {
		c := ct.Start(t, node)
		node.AddCapability("database", "10.20.0.0/24")
		saveAndChange(t, runWorkload(t, c))
		p, _ := standBy(t, c, "standby")
		assert.Equal(t, "its blanks", len(blanks(c)), 1)
		request := claimFor("child", "database")
		request.Snapshot = "saved"
		run := func() error {
			defer awaitOldZone()
			_, err := p.Client.Claim(t.Context(), request)
			return err
		}
		return zt.Operation{Run: run, Verify: func(failed bool) {
			if failed {
				wantStandingBy(t, c, p)
			}
		}}
	})
}

func TestStandbyPodEndsAtAnySignal(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p, app := standBy(t, c, "standby")
		began := time.Now()
		assert.Must(c.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: app, Timeout: 3600}))(t)
		assert.Equal(t, "whether the stop has used its grace", time.Since(began) > time.Minute, false)
		assert.Equal(t, "whether the pod is ready", p.Ready(), false)
	})
}

func TestOnlyUnclaimedStandbyPodsGiveWay(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		request := []string{"memory-request", "5Gi"}
		claimed, _ := standBy(t, c, "claimed", request...)
		assert.Must(claimed.Client.Claim(t.Context(), claimFor("one")))(t)
		unclaimed, _ := standBy(t, c, "unclaimed", request...)

		_, err := c.TryPod(t.Context(), ct.PodConfig("third", append(request, "standby", "true")...))
		assert.Fails(t, err, "not enough memory for a standby pod")
		assert.Equal(t, "whether a standby pod stays beside another", unclaimed.Ready(), true)

		c.RunPod("wanted", request...)
		synctest.Wait()
		assert.Equal(t, "whether the unclaimed pod lives", unclaimed.Ready(), false)
		_, err = c.TryPod(t.Context(), ct.PodConfig("another", request...))
		assert.Fails(t, err, "not enough memory")
		assert.Equal(t, "whether the claimed pod lives", claimed.Ready(), true)
	})
}

func TestStandbyPodGivesWayInTheStore(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		c.Node.Store.SetFree(quantity.GiB)
		var pods []*ct.Pod
		for i := 0; ; i++ {
			p, err := c.TryPod(t.Context(), ct.PodConfig(fmt.Sprint("standby-", i), "standby", "true"))
			if err != nil {
				assert.Fails(t, err, "store")
				break
			}
			pods = append(pods, p)
		}
		c.RunPod("wanted")
		assert.Equal(t, "the domains", len(c.Node.Xen.Domains()) <= len(pods), true)
	})
}

// keepBusy stalls a snapshot for each of dom0's CPUs, until finish is called.
func keepBusy(t *testing.T, c *ct.Containerd) (finish func()) {
	release := c.Node.Faults.Stall("agent.PageOut")
	var done []<-chan error
	for i := range zt.Dom0CPUs {
		parent := c.RunPod(fmt.Sprint("busy-", i))
		parent.Start("app")
		done = append(done, zt.Background(func() error {
			_, err := parent.Client.Snapshot(t.Context(), fmt.Sprint("busy-", i))
			return err
		}))
	}
	time.Sleep(20 * time.Second) // After this, the pods' starts no longer count.
	return func() {
		release()
		for _, d := range done {
			assert.Check(t, <-d)
		}
		time.Sleep(20 * time.Second)
	}
}

func TestStandbyPodStartsBehindSnapshotsForABoundedTime(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		startTime := func(name string) time.Duration {
			began := time.Now()
			standBy(t, c, name)
			return time.Since(began).Truncate(time.Second)
		}
		finish := keepBusy(t, c)
		assert.Equal(t, "the start on a busy node", startTime("first"), c.Node.Config().Zone.BootTimeout/4)
		finish()
		assert.Equal(t, "the start on a quiet one", startTime("second"), 0)
	})
}

func TestReplacedZoneIsDestroyedOnceTheNodeIsQuiet(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c)
		saveAndChange(t, p)
		old := p.Guest.Domain
		exists := func() bool { return slices.Contains(c.Node.Xen.Domains(), old) }
		finish := keepBusy(t, c)
		assert.Must(p.Client.Load(t.Context(), "saved", ""))(t)
		time.Sleep(30 * time.Second)
		assert.Equal(t, "whether the old zone exists on a busy node", exists(), true)
		turn := assert.Must(ledger.TakeIdleTurn(c.Node.Config()))(t)
		finish()
		assert.Equal(t, "whether it exists while another is being destroyed", exists(), true)
		assert.Check(t, turn.Close())
		awaitOldZone()
		assert.Equal(t, "whether it exists on a quiet node", exists(), false)
	})
}
