package service_test

import (
	"context"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/node/service"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/plan"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// The capabilities "web" and "mail" each allow one address.
var addresses = map[string]string{"web": "192.0.2.1", "mail": "192.0.2.2"}

type memberRig struct {
	rig
	member *service.Member
}

func runMember(t *testing.T, test func(*testing.T, memberRig)) {
	t.Helper()
	run(t, func(t *testing.T, r rig) {
		r.Node.Configure(func(c *config.Config) { c.NodeAPI.Listen = "127.0.0.1:7443" })
		ctx, stop := context.WithCancel(t.Context())
		member := service.NewMember(ctx, r.Service, &identity.Authority{Dir: r.Config.IdentityDir()})
		var running sync.WaitGroup
		running.Go(member.Run)
		defer running.Wait()
		defer stop()
		test(t, memberRig{r, member})
	})
}

func mirrorOf(names ...string) nodeapi.Mirror {
	m := nodeapi.Mirror{Lease: time.Hour}
	for _, name := range names {
		cidr := capability.CIDR{Prefix: netip.MustParsePrefix(addresses[name] + "/32")}
		m.Capabilities = append(m.Capabilities, capability.Capability{
			Name: nodeapi.Name{Namespace: "default", Name: name},
			Spec: capability.Spec{Egress: []capability.Egress{{CIDRs: []capability.CIDR{cidr}}}},
		})
	}
	return m
}

func declaring(uid string, grants ...string) nodeapi.Mirror {
	m := mirrorOf("web", "mail")
	m.Declared = []nodeapi.Declaration{{PodGrants: nodeapi.PodGrants{Pod: pod, Grants: grants}, UID: uid}}
	return m
}

func (r memberRig) mirror(m nodeapi.Mirror) nodeapi.Mirrored {
	r.t.Helper()
	return assert.Must(r.member.Mirror(r.t.Context(), m, time.Now()))(r.t)
}

func (r memberRig) wantReach(p *ct.Pod, when string, want ...string) {
	r.t.Helper()
	var got []string
	for _, name := range []string{"web", "mail"} {
		if p.Guest.CanReach(addresses[name] + ":80") {
			got = append(got, name)
		}
	}
	assert.Equal(r.t, "what the pod reaches "+when, got, want)
}

func (r memberRig) startForKubelet(annotations ...string) <-chan error {
	config := ct.PodConfig(pod.Name, annotations...)
	config.Annotations[plan.KubeletAnnotation] = "api"
	return zt.Background(func() error {
		_, err := r.TryPod(r.t.Context(), config)
		return err
	})
}

func TestAPodWaitsForItsCapabilities(t *testing.T) {
	runMember(t, func(t *testing.T, r memberRig) {
		assert.Fails(t, <-r.startForKubelet("capabilities", "web"), "has not sent the capability default/web")

		lacking := mirrorOf()
		lacking.Absent = []nodeapi.Name{{Namespace: "default", Name: "web"}}
		r.mirror(lacking)
		assert.Fails(t, <-r.startForKubelet("capabilities", "web"), "default/web: not found")

		r.mirror(mirrorOf())
		started := r.startForKubelet("capabilities", "web")
		zt.StillWaiting(t, "the pod's start", started)
		r.mirror(mirrorOf("web", "mail"))
		assert.Check(t, <-started)
		r.wantReach(r.Pod(r.PodIDs()[0]), "at its start", "web")
	})
}

func TestCallsThatGrantWaitForTheCapability(t *testing.T) {
	grants := nodeapi.PodGrants{Pod: pod, Grants: []string{"mail"}}
	for name, act := range map[string]func(r memberRig, check func()) error{
		"SetGrants": func(r memberRig, check func()) error {
			defer check()
			return r.member.SetGrants(r.t.Context(), grants)
		},
		"Hold": func(r memberRig, check func()) error {
			return r.member.Hold(r.t.Context(), grants, func() error { check(); return nil })
		},
		"Claim": func(r memberRig, check func()) error {
			defer check()
			claim := nodeapi.Claim{Standby: pod, Name: "claimed", Hostname: "claimed", Grants: grants.Grants}
			return r.member.Claim(r.t.Context(), claim)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runMember(t, func(t *testing.T, r memberRig) {
				annotation := []string{"capabilities", ""}
				if name == "Claim" {
					annotation = []string{"standby", "true"}
				}
				p := r.RunPod(pod.Name, annotation...)
				p.Start("app")
				done := zt.Background(func() error { return act(r, func() { r.wantReach(p, "then", "mail") }) })
				zt.StillWaiting(t, name, done)
				r.mirror(mirrorOf("mail"))
				assert.Check(t, <-done)
			})
		})
	}
}

func TestAPodLosesWhatHasLapsedAndGetsItBack(t *testing.T) {
	runMember(t, func(t *testing.T, r memberRig) {
		r.mirror(mirrorOf("web"))
		p := r.RunPod(pod.Name, "capabilities", "web")
		// The lease counts from when the call was made, and not from its arrival.
		time.Sleep(2 * time.Hour)
		assert.Must(r.member.Mirror(t.Context(), mirrorOf("web"), time.Now().Add(-time.Hour)))(t)
		time.Sleep(5 * time.Second)
		r.wantReach(p, "after the lease")
		r.mirror(mirrorOf("web"))
		r.wantReach(p, "after a renewal", "web")

		r.mirror(mirrorOf())
		_, err := r.member.Mirror(t.Context(), mirrorOf("web"), time.Now().Add(-time.Second))
		assert.Equal(t, "the kind of a late call's error", problem.KindOf(err), problem.Conflict)
		r.wantReach(p, "after a late call")
	})
}

func TestAMirrorRevokesGrants(t *testing.T) {
	runMember(t, func(t *testing.T, r memberRig) {
		m := mirrorOf("web", "mail")
		r.mirror(m)
		p := r.RunPod(pod.Name, "capabilities", "web,mail")
		m.Revoked = []nodeapi.PodGrants{{Pod: pod, Grants: []string{"web"}}}
		for range 2 {
			assert.Equal(t, "the pods that are behind", r.mirror(m).Behind, nil)
			r.wantReach(p, "afterwards", "mail")
		}
	})
}

func TestADeclarationRestrictsARunningPod(t *testing.T) {
	runMember(t, func(t *testing.T, r memberRig) {
		p := r.RunPod(pod.Name)
		p.Start("app")
		p.Guest.Connect("198.51.100.1:80")
		assert.Equal(t, "what is in force for an earlier pod", r.mirror(declaring("earlier")).InForce, nil)
		r.wantReach(p, "at first", "web", "mail")

		assert.Equal(t, "what is in force", r.mirror(declaring(pod.Name, "web")).InForce, []string{pod.Name})
		r.wantReach(p, "once it is restricted", "web")
		assert.Equal(t, "its connections", p.Guest.Peers(), nil)
		assert.Equal(t, "whether it trusts its proxy", p.Guest.Process("app").Trusts(), true)
		assert.Equal(t, "whether its record says so", assert.Must(record.List(r.Config))(t)[0].Restricted, true)

		r.mirror(declaring(pod.Name, "mail"))
		r.wantReach(p, "after another declaration", "mail")

		assert.Must(r.Save(t.Context(), nodeapi.Save{Pod: pod, Snapshot: "saved"}))(t)
		r.wantReach(r.RunPod("child", "restore-from", "saved"), "in a child")

		// What an admin has revoked by hand stays so, until the annotation changes.
		assert.Check(t, r.SetGrants(t.Context(), nodeapi.PodGrants{Pod: pod}))
		again := declaring(pod.Name, "mail")
		again.File = mirrorOf("mail").File
		r.mirror(again)
		r.wantReach(p, "after a revocation")
	})
}

func TestAPodThatCannotBeRestrictedEnds(t *testing.T) {
	for _, step := range []string{"link.Restrict", "link.SetPolicy"} {
		t.Run(step, func(t *testing.T) {
			runMember(t, func(t *testing.T, r memberRig) {
				p := r.RunPod(pod.Name)
				p.Start("app")
				r.Node.Faults.Fail(step)
				assert.Equal(t, "what is in force", r.mirror(declaring(pod.Name, "web")).InForce, nil)
				time.Sleep(time.Minute)
				assert.Equal(t, "whether the pod runs", p.Ready(), false)
			})
		})
	}
}

func TestASlowPodHoldsUpNoOther(t *testing.T) {
	runMember(t, func(t *testing.T, r memberRig) {
		r.mirror(mirrorOf("web"))
		slow, other := r.RunPod(pod.Name), r.RunPod("other", "capabilities", "web")
		release := r.Node.Faults.Stall("link.Restrict")
		m := declaring(pod.Name)
		m.File = capability.File{}
		answer := r.mirror(m)
		assert.Equal(t, "the pods that are behind", answer.Behind, []nodeapi.Lag{{Pod: pod}})
		assert.Equal(t, "what is in force", answer.InForce, nil)
		r.wantReach(other, "beside the slow pod")
		release()
		time.Sleep(time.Second)
		assert.Equal(t, "what is in force later", r.mirror(m).InForce, []string{pod.Name})
		r.wantReach(slow, "later")
	})
}
