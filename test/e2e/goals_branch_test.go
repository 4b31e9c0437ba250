package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

// branchHeap is the heap, in MiB, of the workloads that are forked, resumed and rolled back.
const branchHeap = 256

// probeTemplate is the spec of a template whose image has the workload.
func probeTemplate(standby int) string {
	return fmt.Sprintf("image: '%s', memory: {limit: %dMi}, standby: %d", probeImage, benchLimit/mib, standby)
}

// holding starts a sandbox in which a process holds a heap.
func (a sandboxAPI) holding() sandbox {
	s := a.start("base")
	s.run(fmt.Sprintf("probe hold %d >/tmp/log 2>&1 & until grep -q holding /tmp/log; do sleep 1; done", branchHeap))
	return s
}

// answer runs the first command of a sandbox.
func (s sandbox) answer() { equal(s, "the answer", s.run("echo hello"), "hello") }

// rested waits until a template has its standby pods, and the node has nothing else to do.
func (a sandboxAPI) rested(standby int) {
	a.awaitStandby(standby)
	settle()
}

// claimed times something that gives a sandbox a standby pod, up to the sandbox's first command.
// The template's refill is left to run as it does by default.
func (s *samples) claimed(b *testing.B, api sandboxAPI, subject string, start func() sandbox) sandbox {
	api.rested(1)
	var started sandbox
	s.time(firstCommand, subject, func() {
		started = start()
		s.time("The first command alone", subject, started.answer)
	})
	_, r := started.pod()
	equal(b, "whether the sandbox has had a standby pod", r.StandbyName != "", true)
	return started
}

// branch measures each way to get a sandbox, beside a start of runc's.
func (s *samples) branch(b *testing.B) {
	api := newSandboxAPI(b, "goals", probeTemplate(1))
	warmUp(b, underRunc)
	parent := api.holding()
	saved := parent.snapshot()
	plain, _ := warm(b, branchHeap)
	stored := edera(b, "suspend", plain.id)
	defer edera(b, "snapshot", "rm", stored)
	s.add(remainder, fmt.Sprintf("a pod with a heap of %d MiB", branchHeap), remainderMiB(b, "default", stored), "MiB")
	own := must(os.ReadDir(filepath.Join(storeDir, "snapshots", api.namespace)))(b)
	s.add(remainder, "a sandbox", remainderMiB(b, api.namespace, own[0].Name()), "MiB")

	for range *rounds {
		api.rested(1)
		s.runcStart(b, firstCommand)

		created := s.claimed(b, api, "create", func() sandbox { return api.start("base") })
		s.time("A standby pod", "from a claim until it is replaced", func() { api.awaitStandby(1) })
		created.kill()

		child := s.claimed(b, api, "child", func() sandbox { return api.start(saved) })
		childPod, _ := child.pod()
		s.phases(b, "Parts of a load", childPod, "phases")
		// A child has no blank domain before its first rollback.
		api.rested(1)
		s.time(firstCommand, "rollback, unprepared", func() {
			child.rollback(saved)
			child.answer()
		})
		child.kill()

		parent.post("pause", "")
		s.claimed(b, api, "resume", func() sandbox {
			parent.post("connect", "")
			return parent
		})

		parentPod, _ := parent.pod()
		awaitBlank(b, parentPod.id)
		api.rested(1)
		s.time(firstCommand, "rollback", func() {
			parent.rollback(saved)
			parent.answer()
		})

		awaitBlank(b, parentPod.id)
		api.rested(1)
		var restored *pod
		s.time(firstCommand, "child by annotation", func() {
			restored = one(b, "restore", stored)
			restored.app(b).sh(b, "echo hello")
		})
		restored.discard(b)
	}
	parent.kill()
	api.call(http.MethodDelete, "/templates/"+saved, "")
}

// forkOfTen times a fork until its ten children have answered. It leaves neither them nor standby pods.
func (s *samples) forkOfTen(parent sandbox, subject string) {
	var children []sandbox
	s.time(tenChildren, subject, func() {
		children = parent.fork(10)
		var answers sync.WaitGroup
		for _, child := range children {
			answers.Go(child.answer)
		}
		answers.Wait()
	})
	parent.applyTemplate(probeTemplate(0))
	for _, child := range children {
		child.kill()
	}
	parent.rested(0)
}

// ten measures a fork of ten, with standby pods and without, and what those pods cost.
func (s *samples) ten(b *testing.B) {
	api := newSandboxAPI(b, "goals", probeTemplate(0))
	parent := api.holding()
	for range *longRounds {
		parent.call(http.MethodDelete, "/templates/"+parent.snapshot(), "")
		rest()
		before := hostMiB(b)
		began := time.Now()
		api.applyTemplate(probeTemplate(10))
		api.awaitStandby(10)
		s.add("A standby pod", "each of ten in a row", time.Since(began).Seconds()/10, "s")
		rest()
		s.add(idleMemory, "standby pod", (hostMiB(b)-before)/10, "MiB")
		s.forkOfTen(parent, "into standby pods")
		s.forkOfTen(parent, "into new pods")
	}
	parent.kill()
}
