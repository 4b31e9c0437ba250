package model

import (
	"slices"
	"time"
)

// maxSandboxes bounds a seed's cost, most of which is in the starts of zones.
const maxSandboxes = 5

var timeouts = []time.Duration{10 * time.Second, 45 * time.Second, 2 * time.Minute, time.Hour, time.Hour}

// choose picks a call and its tenant. It prefers the sandboxes that the round's other calls
// have as their targets, so that calls collide.
func (w *world) choose(round dice, targets *[]*sandbox) (*tenant, func(*call)) {
	// The number of choices depends on the model, and must not shift those of the round.
	d := w.dice(round.Int())
	var all, existing []*sandbox
	for _, t := range w.tenants {
		all = append(all, t.sandboxes...)
	}
	for _, s := range all {
		if s.mayExist() && s.dead == 0 && s.failedBy.IsZero() {
			existing = append(existing, s)
		}
	}
	fresh := settings{policy: pick(d, policies...), timeout: pick(d, timeouts...), granted: d.oneIn(4)}
	if len(existing) == 0 || len(existing) < maxSandboxes && d.oneIn(2+4*len(existing)) {
		return pick(d, w.tenants...), func(c *call) { c.createAndWrite(fresh) }
	}
	var s *sandbox
	switch {
	case len(*targets) > 0 && d.oneIn(2):
		s = pick(d, *targets...)
	case d.oneIn(12):
		s = pick(d, all...)
	default:
		s = pick(d, existing...)
	}
	*targets = append(*targets, s)
	if d.oneIn(25) {
		others := slices.DeleteFunc(slices.Clone(w.tenants), func(t *tenant) bool { return t == s.owner })
		choice := d.IntN(1000)
		return pick(d, others...), func(c *call) { c.trespass(s.owner, choice) }
	}
	return s.owner, chooseFor(d, s, fresh, len(existing) < maxSandboxes)
}

// createAndWrite gives a new sandbox something to lose.
func (c *call) createAndWrite(s settings) {
	b := c.create(s, nil, false)
	for _, path := range paths {
		if c.ok() {
			c = c.newCall(c.tenant)
			c.write(b.children[0], path)
		}
	}
}

// chooseFor picks a call of a sandbox's owner. The call makes no new sandbox unless mayGrow is set.
func chooseFor(d dice, s *sandbox, fresh settings, mayGrow bool) func(*call) {
	var menu []func(*call)
	offer := func(weight int, do func(*call)) { menu = append(menu, slices.Repeat([]func(*call){do}, weight)...) }
	path, timeout, coin := pick(d, paths...), pick(d, timeouts...), d.oneIn(2)
	name := pick(d, "", snapshotNames[0], snapshotNames[0], snapshotNames[1])
	offset := d.upTo(100*time.Millisecond) - 20*time.Millisecond

	offer(8, func(c *call) { c.write(s, path) })
	offer(2, func(c *call) { c.read(s, path) })
	offer(1, func(c *call) { c.get(s) })
	offer(2, func(c *call) { c.grant(s, coin) })
	offer(4, func(c *call) { c.pause(s) })
	offer(2, func(c *call) { c.connect(s, timeout) })
	offer(2, func(c *call) { c.renew(s, timeout) })
	offer(2, func(c *call) { c.kill(s) })
	offer(3, func(c *call) { c.snapshot(s, name) })
	if s.state.may(suspended...) {
		offer(10, func(c *call) { c.connect(s, timeout) })
	}
	if left := time.Until(s.endAt); left > 0 && left < time.Minute {
		offer(3, func(c *call) { c.renewAtTheLastMoment(s, offset, timeout) })
	}
	if mayGrow {
		count := pick(d, 1, 1, 2, 3)
		keep := pick(d, "", name)
		offer(3, func(c *call) { c.fork(s, count, fresh, keep) })
	}
	known := slices.DeleteFunc(slices.Clone(s.owner.snapshots), func(s *snapshot) bool { return s.id == "" })
	if len(known) > 0 {
		from := pick(d, known...)
		offer(2, func(c *call) { c.deleteSnapshot(from) })
		if from.name != "" {
			offer(1, func(c *call) { c.deleteName(from.name) })
		}
		if mayGrow {
			offer(4, func(c *call) { c.create(fresh, from, coin && from.name != "") })
		}
	}
	return pick(d, menu...)
}
