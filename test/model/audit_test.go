package model

import (
	"slices"
	"strings"
	"time"
)

// This file compares what the API reports with the model, and with what is on the node.

const (
	// retryPause is more than the engine waits before it tries a step again, or looks at a pod again.
	retryPause = 35 * time.Second
	// settleLimit is how long a node without faults may take to come to rest.
	settleLimit = 20 * time.Minute
	// keepFailed is how long a failed sandbox must stay listed.
	keepFailed = 24 * time.Hour
)

// A listing is what the API lists for a tenant.
type listing struct {
	tenant    *tenant
	began     moment
	sandboxes map[*sandbox]sandboxView
	snapshots []snapshotView
}

// list fetches and checks a tenant's lists. ok is false if the gateway is down.
func (w *world) list(t *tenant) (l listing, ok bool) {
	l = listing{tenant: t, began: now(), sandboxes: map[*sandbox]sandboxView{}}
	sandboxes := w.send(t, request{route: "GET /v2/sandboxes?failed=true"})
	snapshots := w.send(t, request{route: "GET /snapshots"})
	for _, a := range []answer{sandboxes, snapshots} {
		if !a.ok() {
			if !a.lost() {
				w.violated("%s cannot list: %v", t.name, a)
			}
			return l, false
		}
	}
	for _, v := range decode[[]sandboxView](w, sandboxes) {
		if s := w.recognize(t, v); s != nil {
			l.sandboxes[s] = v
		}
	}
	for _, s := range t.sandboxes {
		s.age()
		if v, listed := l.sandboxes[s]; listed {
			w.checkView(s, v, l.began)
		} else {
			w.checkAbsent(s, l.began)
		}
	}
	l.snapshots = decode[[]snapshotView](w, snapshots)
	w.checkSnapshots(l)
	return l, true
}

// recognize returns the sandbox of a view, and adds it to the model if a birth explains it.
func (w *world) recognize(t *tenant, v sandboxView) *sandbox {
	if s := t.find(v.SandboxID); s != nil {
		return s
	}
	for _, b := range t.births {
		if b.mark == v.Metadata.Mark && b.ended == 0 && len(b.children) < b.count {
			s := t.adopt(b, v.SandboxID)
			w.label(s.id, s.label)
			return s
		}
	}
	w.violated("%s has a sandbox that no call of its own has left: %+v", t.name, v)
	return nil
}

// checkView checks a report about a sandbox, which was asked for at a moment.
func (w *world) checkView(s *sandbox, v sandboxView, began moment) {
	s.endAt = v.EndAt
	states := s.state.since(began)
	var legal bool
	switch v.Status {
	case "running":
		// A suspend that was asked for after this report began may have a claim, but no effect yet.
		legal = slices.Contains(states, running) && v.State == "running"
	case "suspended":
		legal = containsAny(states, suspended...) && v.State == "paused"
	case "pending":
		legal = v.Reason != "" && containsAny(states, alive...) && (len(states) > 1 || s.starting || w.troubled || w.full)
	case "failed":
		legal = containsAny(states, alive...)
		w.checkFailure(s, v.Reason)
	}
	if !legal || s.dead.before(began) {
		w.violated("%v is reported as %+v, but it is one of %q", s, v, states)
	}
}

// checkFailure checks that a sandbox has failed by a cause that has really struck it.
func (w *world) checkFailure(s *sandbox, reason string) {
	if !s.failedBy.IsZero() {
		return
	}
	s.failedBy = time.Now()
	if w.mayFailToStart(s) && reason != "" {
		return
	}
	blows := w.blows[s.id]
	if !slices.ContainsFunc(blows, func(b blow) bool { return strings.Contains(reason, b.cause) }) {
		w.violated("%v is lost because %q, but what has struck it is %v", s, reason, blows)
	}
}

// mayFailToStart reports whether a sandbox is starting on a node on which that can fail.
func (w *world) mayFailToStart(s *sandbox) bool { return s.starting && (w.troubled || w.full) }

// mayHaveFailed reports whether anything may have made a sandbox fail.
func (w *world) mayHaveFailed(s *sandbox) bool {
	return len(w.blows[s.id]) > 0 || !s.failedBy.IsZero() || w.mayFailToStart(s)
}

// checkAbsent checks a sandbox that is not in a list.
func (w *world) checkAbsent(s *sandbox, began moment) {
	states := s.state.since(began)
	longAgo := func(b blow) bool { return time.Since(b.at) > keepFailed }
	switch {
	case containsAny(states, gone...):
	case w.mayFailToStart(s):
		s.state.allow(discarded)
	case slices.ContainsFunc(w.blows[s.id], longAgo), !s.failedBy.IsZero() && time.Since(s.failedBy) > keepFailed-settleLimit:
		s.state.allow(timedOut)
	default:
		w.violated("%v is lost: it is not listed, but it is one of %q", s, states)
	}
}

// checkSnapshots checks a list of snapshots.
func (w *world) checkSnapshots(l listing) {
	t := l.tenant
	for _, s := range t.snapshots {
		listed := slices.ContainsFunc(l.snapshots, func(v snapshotView) bool {
			return v.SnapshotID == s.id && v.SandboxID == s.of.id && v.name() == s.name
		})
		if s.id != "" && !slices.Contains(s.exists.since(l.began), listed) {
			w.violated("%v is listed: %v, which is wrong. The list is %+v", s, listed, l.snapshots)
		}
	}
	for _, v := range l.snapshots {
		known := slices.ContainsFunc(t.snapshots, func(s *snapshot) bool { return s.id == v.SnapshotID })
		if !known && len(l.candidates(v)) == 0 {
			w.violated("%s has a snapshot that no call of its own has left: %+v", t.name, v)
		}
	}
	for name, f := range t.named {
		if listed := l.named(name) > 0; !slices.Contains(f.since(l.began), listed) {
			w.violated("a snapshot of %s named %q is listed: %v, which is wrong", t.name, name, listed)
		}
	}
}

// candidates returns the snapshots without an id, of which a listed one may be any.
func (l listing) candidates(v snapshotView) (list []*snapshot) {
	for _, s := range l.tenant.snapshots {
		if s.id == "" && s.of.id == v.SandboxID && s.name == v.name() && slices.Contains(s.exists.since(l.began), true) {
			list = append(list, s)
		}
	}
	return list
}

// named counts the listed snapshots that have a name.
func (l listing) named(name string) (count int) {
	for _, v := range l.snapshots {
		if v.name() == name {
			count++
		}
	}
	return count
}

// glance checks the reports of all tenants at this instant, whatever is under way.
func (w *world) glance() (listings []listing) {
	w.quiesce()
	zones := w.zones()
	for _, t := range w.tenants {
		l, ok := w.list(t)
		if !ok {
			return nil
		}
		for s, v := range l.sandboxes {
			w.checkNode(s, v, zones[s.id])
		}
		listings = append(listings, l)
	}
	return listings
}

// checkNode checks a report against the sandbox's zones. The engine needs time to learn that
// a zone has gone, so a report may be behind after a fault or during a suspend.
func (w *world) checkNode(s *sandbox, v sandboxView, zones []zone) {
	switch v.Status {
	case "running":
		excused := len(w.blows[s.id]) > 0 || w.troubled && w.isSaved(s) || v.Reason != "" && w.isSaved(s)
		if len(zones) == 0 && !excused {
			w.violated("%v is reported as running, but has no domain", s)
		}
	case "suspended":
		// A start that was called off by a fault may still be removing its domain.
		if len(zones) > 0 && !w.troubled {
			w.violated("%v is reported as suspended, but has a domain", s)
		}
		if !w.isSaved(s) {
			w.violated("%v is reported as suspended, but has no snapshot", s)
		}
	}
}
