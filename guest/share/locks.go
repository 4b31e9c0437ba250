package share

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// The zone's kernel leaves all locks on a share to this file. The host decides who gets one. The
// zone keeps a list too, by which its processes wait for each other, and takes its locks again.

var _ interface {
	fs.NodeGetlker
	fs.NodeSetlker
	fs.NodeSetlkwer
} = (*node)(nil)

// An owner is a process for POSIX locks, and an open file for those of flock and OFD locks. Locks
// of flock never conflict with the others.
type owner struct {
	id    uint64
	flock bool
}

// A holder is one owner's locks on one file.
type holder struct {
	owner
	number uint64
	node   *node
	// file is one through which the owner has locked, and a writable one if there has been any.
	file   *file
	pid    uint32
	ranges api.Ranges
	// server is the one that has the locks.
	server uint64
	// pooled is set if the holder shares its number, and one lock on the host, with the file's others.
	pooled bool
	// nameless is set if the file had been deleted before its locks were lost.
	nameless bool
	// flushed is when a descriptor of the file was last closed. Only mu guards it.
	flushed time.Time
}

// A claim is a request to take, free or test a lock.
type claim struct {
	owner
	api.Range
	node *node
	file *file
	pid  uint32
}

func (n *node) claim(f fs.FileHandle, id uint64, lock *fuse.FileLock, flags uint32) *claim {
	return &claim{
		owner: owner{id: id, flock: flags&fuse.LK_FLOCK != 0},
		Range: api.Range{First: int64(lock.Start), Last: int64(lock.End), Type: lock.Typ},
		node:  n,
		file:  f.(*file),
		pid:   lock.Pid,
	}
}

var everything = api.Range{Last: api.End, Type: syscall.F_UNLCK}

// freeing returns the claim that frees all that the holder has.
func (h *holder) freeing() *claim {
	return &claim{owner: h.owner, Range: everything, node: h.node, file: h.file}
}

func (h *holder) request(op api.Op, r api.Range) *api.Request {
	if op == api.Op_OP_LOCK {
		r = h.onHost(r)
	}
	lock := &api.Lock{Holder: h.number, Flock: h.flock, Type: r.Type, First: r.First, Last: r.Last}
	return h.node.address(h.file, &api.Request{Op: op, Lock: lock})
}

// holderOf returns the claimant's holder, or nil. The caller holds turn or mu.
func (v *volume) holderOf(c *claim) *holder {
	for _, h := range v.holders[c.node] {
		if h.owner == c.owner {
			return h
		}
	}
	return nil
}

// rival returns a holder in the zone that is in a claim's way, or nil. The caller holds turn or mu.
func (v *volume) rival(c *claim) (*holder, api.Range) {
	for _, h := range v.holders[c.node] {
		if h.flock != c.flock || h.id == c.id || v.lost[h] {
			continue
		}
		if held, found := h.ranges.Conflict(c.Range); found {
			return h, held
		}
	}
	return nil, api.Range{}
}

func (n *node) Getlk(
	_ context.Context, f fs.FileHandle, id uint64, lock *fuse.FileLock, flags uint32, out *fuse.FileLock,
) syscall.Errno {
	v, c := n.volume, n.claim(f, id, lock, flags)
	asker := holder{owner: c.owner, node: n, file: c.file}
	v.mu.Lock()
	rival, held := v.rival(c)
	if rival != nil {
		out.Pid = rival.pid
	}
	if own := cmp.Or(v.holderOf(c), v.poolMate(n, nil)); own != nil {
		asker.number = own.number
	}
	v.mu.Unlock()
	if rival == nil {
		resp, errno := v.send(asker.request(api.Op_OP_TEST_LOCK, c.Range))
		if resp.GetLock() == nil {
			out.Typ = syscall.F_UNLCK
			return errno
		}
		held = resp.GetLock().Range()
	}
	out.Typ, out.Start, out.End = held.Type, uint64(held.First), uint64(held.Last)
	return 0
}

func (n *node) Setlk(
	ctx context.Context, f fs.FileHandle, id uint64, lock *fuse.FileLock, flags uint32,
) syscall.Errno {
	c := n.claim(f, id, lock, flags)
	if flags&closing != 0 {
		return n.flush(c)
	}
	n.volume.awaitClose(ctx, c)
	return n.volume.try(c)
}

func (n *node) Setlkw(
	ctx context.Context, f fs.FileHandle, id uint64, lock *fuse.FileLock, flags uint32,
) syscall.Errno {
	return n.volume.wait(ctx, n.claim(f, id, lock, flags))
}

// try carries out a claim without waiting for other holders. What was written under a lock reaches
// the host before that is freed, and nothing that was read before a lock is used after it.
func (v *volume) try(c *claim) syscall.Errno {
	if v.givesUpWriting(c) {
		c.node.dropData()
	}
	resp, errno := v.change(c)
	if errno != 0 || resp == nil || c.Type == syscall.F_UNLCK {
		return errno
	}
	v.expire()
	c.node.dropData()
	// Programs check that the file that they have locked still has its name.
	if name, parent := c.node.Parent(); resp.GetMoved() && parent != nil && c.node != v.top {
		_ = parent.NotifyEntry(name) // The kernel may have forgotten the name already.
	}
	return 0
}

func (v *volume) givesUpWriting(c *claim) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	h := v.holderOf(c)
	return h != nil && !h.pooled && h.ranges.Exclusive() && c.Type != syscall.F_WRLCK
}

// change carries out a claim, and records the result. resp is nil if the host had nothing to do.
func (v *volume) change(c *claim) (resp *api.Response, errno syscall.Errno) {
	v.turn.Lock()
	defer v.turn.Unlock()
	for errno = syscall.ERESTART; errno == syscall.ERESTART; {
		resp, errno = v.changeOn(v.retake(), c)
	}
	return resp, errno
}

func (v *volume) changeOn(server uint64, c *claim) (*api.Response, syscall.Errno) {
	h := v.holderOf(c)
	switch {
	case h == nil && c.Type == syscall.F_UNLCK:
		return nil, 0
	case h != nil && (v.lost[h] || h.server != server):
		return nil, v.changeMissing(h, c)
	}
	// The host must hear of a holder of flock even so, because that loses its lock by asking for another.
	converts := c.flock && h != nil
	if rival, _ := v.rival(c); rival != nil && !converts {
		return nil, syscall.EAGAIN
	}
	next := v.successor(server, h, c)
	if next.pooled && (v.poolMate(c.node, h) != nil || h != nil && len(next.ranges) > 0) {
		v.record(h, next)
		return nil, 0
	}
	resp, errno := v.client.sendTo(server, next.request(api.Op_OP_LOCK, c.Range))
	switch {
	case errno == 0:
		c.node.saw(resp.GetAttributes())
	case errno == syscall.ERESTART:
		return nil, syscall.ERESTART
	case errno == syscall.ENXIO && c.Type == syscall.F_UNLCK:
		errno = 0 // The locks have gone with the volume.
	case errno == syscall.ENXIO:
		return nil, syscall.ENOLCK
	case converts:
		next.ranges = nil
	default:
		return nil, errno
	}
	v.record(h, next)
	return resp, errno
}

// successor returns what a holder becomes if its claim succeeds. h is nil if the claimant has no lock yet.
func (v *volume) successor(server uint64, h *holder, c *claim) *holder {
	next := &holder{owner: c.owner, node: c.node, file: c.file, pid: c.pid, server: server}
	if h == nil {
		next.number = v.client.numbers.Add(1)
		next.pooled = c.isPooled()
		if mate := v.poolMate(c.node, nil); next.pooled && mate != nil {
			next.number = mate.number
		}
	} else {
		next.number = h.number
		next.pooled = h.pooled
		next.ranges = h.ranges
		if h.file.writable {
			next.file = h.file
		}
	}
	next.ranges = next.ranges.With(c.Range)
	return next
}

// changeMissing carries out a claim whose holder's locks the host does not have. It can only free them.
func (v *volume) changeMissing(h *holder, c *claim) (errno syscall.Errno) {
	if v.lost[h] || c.Type != syscall.F_UNLCK {
		errno = syscall.EIO
	}
	if c.Type == syscall.F_UNLCK {
		v.mu.Lock()
		h.ranges = h.ranges.With(c.Range)
		v.dropIfEmpty(h)
		v.mu.Unlock()
	}
	return errno
}

// record adds a holder if h is nil, and otherwise updates h. The caller holds turn.
func (v *volume) record(h, next *holder) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if h == nil {
		v.holders[next.node] = append(v.holders[next.node], next)
		v.root.watch()
		return
	}
	h.file = next.file
	h.ranges = next.ranges
	v.dropIfEmpty(h)
}

// dropIfEmpty follows a change of a holder's ranges. The caller holds turn and mu.
func (v *volume) dropIfEmpty(h *holder) {
	v.mu.Notify()
	if len(h.ranges) > 0 {
		return
	}
	delete(v.lost, h)
	v.holders[h.node] = slices.DeleteFunc(v.holders[h.node], func(other *holder) bool { return other == h })
	if len(v.holders[h.node]) == 0 {
		delete(v.holders, h.node)
	}
}

// isLocked reports whether any process of the zone has a lock on a file.
func (v *volume) isLocked(n *node) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.holders[n]) > 0
}

// unlockOwner frees the POSIX locks of a process that closes any descriptor of their file.
func (v *volume) unlockOwner(c *claim) syscall.Errno {
	v.mu.Lock()
	holds := v.holderOf(c) != nil
	for _, h := range v.holders[c.node] {
		if h.file == c.file {
			h.flushed = time.Now()
		}
	}
	v.mu.Unlock()
	if !holds {
		return 0
	}
	return v.try(c)
}

// unlockFile frees the locks of an open file whose last descriptor has been closed.
func (v *volume) unlockFile(n *node, f *file) {
	var claims []*claim
	v.mu.Lock()
	for _, h := range v.holders[n] {
		if h.file == f {
			claims = append(claims, h.freeing())
		}
	}
	v.mu.Unlock()
	for _, c := range claims {
		_, _ = v.change(c) // Nobody is left to be told of a failure.
	}
}
