package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/poll"
)

func underRunsc(p *pod) { p.handler = "runsc" }

// discard removes a pod before the next sample.
func (p *pod) discard(b *testing.B) {
	p.remove(b)
	settle()
}

// hello starts a pod, and returns at its first output, with the time of the sandbox's start.
func hello(b *testing.B, options ...podOption) (c *container, sandbox float64) {
	p := newPod(b, options...)
	sandbox = seconds(func() { check(b, p.tryRun(ctx, b)) })
	c = p.start(b, "echo hello; "+idle)
	check(b, poll.Until(ctx, patience, "its output", func() (bool, error) {
		log, err := os.Stat(filepath.Join(p.config.GetLogDirectory(), c.config.GetLogPath()))
		return err == nil && log.Size() > 0, nil
	}))
	return c, sandbox
}

func (s *samples) startOne(b *testing.B, subject string, options ...podOption) {
	var (
		c       *container
		sandbox float64
	)
	total := s.time(firstOutput, subject, func() { c, sandbox = hello(b, options...) })
	parts := "Parts of a start, " + subject
	s.add(parts, "RunPodSandbox", sandbox, "s")
	if c.pod.handler == "edera" {
		s.phases(b, parts, c.pod, "phases")
	}
	s.add(parts, "the container", total-sandbox, "s")
	s.time(execTrue, subject, func() { equal(b, "the status of true", must(c.tryExec("true"))(b).GetExitCode(), 0) })
	c.pod.discard(b)
}

// warmUp unpacks the image for a runtime, and fills dom0's caches.
func warmUp(b *testing.B, options ...podOption) {
	c, _ := hello(b, options...)
	c.pod.discard(b)
}

// runcStart adds a start of runc's to a measure.
func (s *samples) runcStart(b *testing.B, measure string) {
	var c *container
	s.time(measure, "runc", func() { c, _ = hello(b, underRunc) })
	c.pod.discard(b)
}

func (s *samples) start(b *testing.B) {
	warmUp(b, underRunc)
	warmUp(b, underRunsc)
	warmUp(b)
	plain := newPlainGuest(b, int64(nodeConfig(b).Zone.Memory/mib), 1)
	for range *rounds {
		s.startOne(b, "runc", underRunc)
		s.startOne(b, "runsc", underRunsc)
		withPool(b, 1, config.Default().Pool.RefillDelay.String())
		settle()
		s.startOne(b, "pool")
		withoutPool(b)
		settle()
		s.startOne(b, "cold")
		s.time(firstOutput, "xl", func() { plain.create(b) })
		plain.destroy(b)
		settle()
	}
}

// rest lets zones give back what they do not use.
func rest() { time.Sleep(40 * time.Second) }

// crowd starts the first pod of a node, and the 40th, in each round.
func (s *samples) crowd(b *testing.B) {
	const others = 39
	again := func(subject string) {
		for range *rounds {
			var c *container
			s.time(crowdedStart, subject, func() { c, _ = hello(b) })
			c.pod.discard(b)
		}
	}
	again("first")
	for added := 0; added < others; {
		// A sample is the mean of some pods, since dom0's memory moves by itself.
		count, before := min(others-added, others / *rounds + 1), hostMiB(b)
		for range count {
			hello(b)
		}
		rest()
		s.add(idleMemory, "pod", (hostMiB(b)-before)/float64(count), "MiB")
		added += count
	}
	again("40th")
}
