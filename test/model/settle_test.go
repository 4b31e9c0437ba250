package model

import (
	"slices"
	"strings"
	"time"
)

// settle ends all faults, and waits until the node is at rest. By then every call has taken
// effect or never will. So the reports must be exact, and the model learns which way each call went.
func (w *world) settle() {
	w.endFaults()
	w.makeRoom()
	quiet := time.Second
	if w.troubled || w.inDoubt {
		quiet = retryPause
	}
	start := time.Now()
	for !w.t.Failed() {
		w.sleep(max(quiet-min(w.steps.idle(), time.Since(start)), 100*time.Millisecond))
		if w.steps.idle() < quiet && time.Since(start) < settleLimit {
			continue
		}
		listings := w.glance()
		restless := slices.IndexFunc(listings, listing.restless)
		if restless < 0 && w.steps.idle() >= quiet {
			w.note("the node is at rest")
			w.learn(listings)
			return
		}
		if time.Since(start) >= settleLimit {
			w.violated("the node does not come to rest: %+v", listings)
		}
		w.sleep(time.Second)
	}
}

// restless reports whether a sandbox is still on its way to another state.
func (l listing) restless() bool {
	for _, v := range l.sandboxes {
		overdue := v.Status == "running" && !time.Now().Before(v.EndAt)
		if overdue || v.Status != "failed" && v.Reason != "" {
			return true
		}
	}
	return false
}

// learn checks the lists of a node that is at rest, and narrows the model down to them.
func (w *world) learn(listings []listing) {
	zones := w.zones()
	for _, l := range listings {
		t := l.tenant
		t.settle()
		w.learnSnapshots(l)
		var count int
		for _, s := range t.sandboxes {
			v := l.sandboxes[s]
			w.learnSandbox(l, s, v, zones[s.id])
			if v.Status == "running" {
				count++
			}
		}
		if count > t.limit {
			w.violated("%s has %d running sandboxes, and may have %d", t.name, count, t.limit)
		}
	}
	w.troubled = false
	w.inDoubt = false
	w.stopped = nil
}

// learnSandbox takes an empty view for a sandbox that is not listed.
func (w *world) learnSandbox(l listing, s *sandbox, v sandboxView, zones []zone) {
	if s.mayExist() {
		w.note("  %v is %q %s", s, v.Status, v.Reason)
	}
	s.starting = false
	only := func(states ...state) {
		s.state.replace(now(), func(is state) bool { return !slices.Contains(states, is) })
	}
	switch v.Status {
	case "running":
		only(running)
		delete(w.blows, s.id)
		w.checkRunning(s, v, zones)
	case "suspended":
		only(suspended...)
		delete(w.blows, s.id)
	case "failed":
		w.checkFailed(l, s, v)
	default:
		only(gone...)
	}
	if v.Status != "running" && len(zones) > 0 {
		w.violated("%v is %q, but has a domain", s, v.Status)
	}
	if v.Status == "running" || v.Status == "suspended" {
		if granted := slices.Contains(v.Capabilities, capabilityName); !s.granted.observe(now(), granted) {
			w.violated("%v has the grants %q, which is wrong", s, v.Capabilities)
		}
		if !s.failedBy.IsZero() {
			w.violated("%v was reported as failed, and is now %s", s, v.Status)
		}
	}
}

// checkRunning looks into the zone of a running sandbox, since a request would count as a use.
func (w *world) checkRunning(s *sandbox, v sandboxView, zones []zone) {
	if len(zones) != 1 || !zones[0].works() {
		w.violated("%v is reported as running, but its domains are %v", s, zones)
		return
	}
	guest := zones[0].guest
	for _, path := range paths {
		text, _ := guest.ReadFile(path) // A missing file counts as empty.
		w.checkFile(s, path, text, now())
	}
	if reaches := guest.CanReach(grantedAddress); reaches != slices.Contains(v.Capabilities, capabilityName) {
		w.violated("%v is reported with the grants %q, but reaches their address: %v", s, v.Capabilities, reaches)
	}

	deadline, shortest, longest := s.bounds()
	if v.EndAt.Before(deadline) || time.Until(v.EndAt) > longest+time.Second {
		w.violated("a renewal is lost: %v ends in %v, and must end in %v to %v",
			s, time.Until(v.EndAt), time.Until(deadline), longest)
	}
	s.lease.set(&lease{v.EndAt.Add(-shortest - time.Second), shortest, longest})
}

// checkFailed checks that a failed sandbox tells its owner what is left of it.
func (w *world) checkFailed(l listing, s *sandbox, v sandboxView) {
	a := w.send(s.owner, request{route: "GET /sandboxes/" + s.id})
	if a.ok() || !strings.Contains(a.message(), v.Reason) {
		w.violated("%v has failed because %q, but a request for it gives %v", s, v.Reason, a)
	}
	if plain := w.send(s.owner, request{route: "GET /v2/sandboxes"}); strings.Contains(plain.body, `"sandboxID":"`+s.id+`"`) {
		w.violated("%v has failed, but is in a list that has not asked for such", s)
	}
	if time.Since(s.failedBy) > keepFailed+settleLimit {
		w.violated("%v is still listed, %v after it has failed", s, time.Since(s.failedBy))
	}
	// The list has the newest first.
	i := slices.IndexFunc(l.snapshots, func(v snapshotView) bool { return v.SandboxID == s.id })
	if i >= 0 && !strings.Contains(a.message(), l.snapshots[i].SnapshotID) {
		w.violated("%v has failed, but %q does not name its snapshot %s", s, a.message(), l.snapshots[i].SnapshotID)
	}
}

func (w *world) learnSnapshots(l listing) {
	t := l.tenant
	for _, v := range l.snapshots {
		candidates := l.candidates(v)
		if len(candidates) == 0 || slices.ContainsFunc(t.snapshots, func(s *snapshot) bool { return s.id == v.SnapshotID }) {
			continue
		}
		// If it may be from any of several calls, the earliest has the widest choice of contents.
		first := candidates[0]
		for _, other := range candidates[1:] {
			other.began = min(other.began, first.began)
		}
		w.identify(first, v.SnapshotID)
	}
	for _, s := range t.snapshots {
		listed := slices.ContainsFunc(l.snapshots, func(v snapshotView) bool { return v.SnapshotID == s.id })
		s.exists.set(listed)
	}
	for name, f := range t.named {
		if l.named(name) > 1 {
			w.violated("%s has several snapshots named %q", t.name, name)
		}
		f.set(l.named(name) > 0)
	}
}
