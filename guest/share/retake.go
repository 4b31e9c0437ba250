package share

import (
	"io"
	"log"
	"slices"
	"syscall"
	"time"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// Locks go with the server that has them. A zone gets another server when it is restored, and when
// its helper is restarted. It then takes each lock again before it does anything else on that
// volume. A lock is lost if someone else has it now, or if its file has changed meanwhile.

// settle gives the present server the volume's locks, if it lacks any, and returns its number.
func (v *volume) settle() (server uint64) {
	if server = v.client.server.Load(); server == v.settled.Load() {
		return server
	}
	v.turn.Lock()
	defer v.turn.Unlock()
	return v.retake()
}

// retake is settle for a caller that holds turn.
func (v *volume) retake() (server uint64) {
	server = v.client.server.Load()
	if server == v.settled.Load() {
		return server
	}
	complete := true
	for n, holders := range v.holders {
		before := n.lastSeen()
		for _, h := range holders {
			if h.server == server || v.lost[h] {
				continue
			}
			switch errno := v.retakeHolder(server, h, before); errno {
			case 0:
			case syscall.ERESTART:
				return v.retake()
			case syscall.ENXIO:
				complete = false // The holder's container has yet to be given its volumes.
			default:
				v.lose(server, h, errno)
			}
		}
	}
	if complete {
		v.settled.Store(server)
	}
	return server
}

// retakeHolder takes all of a holder's locks. before has its file's attributes while it had them.
func (v *volume) retakeHolder(server uint64, h *holder, before *api.Attributes) syscall.Errno {
	for _, r := range h.ranges {
		resp, errno := v.client.sendTo(server, h.request(api.Op_OP_LOCK, r))
		if errno != 0 {
			return errno
		}
		if hasChanged(before, resp.GetAttributes()) {
			return syscall.ESTALE
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	h.server = server
	return 0
}

// hasChanged reports whether a file's contents may have changed. A file that stays empty has not,
// although each shell that opens it for a lock truncates it.
func hasChanged(before, now *api.Attributes) bool {
	then, modified := before.GetModified(), now.GetModified()
	touched := then.GetSeconds() != modified.GetSeconds() || then.GetNanos() != modified.GetNanos()
	return before.GetSize() != now.GetSize() || touched && now.GetSize() > 0
}

// lose marks a holder's locks as lost, and frees those of them that the server has.
func (v *volume) lose(server uint64, h *holder, cause syscall.Errno) {
	reason := cause.Error()
	switch cause {
	case syscall.EAGAIN:
		reason = "someone else has it"
	case syscall.ESTALE:
		reason = "the file has changed"
	}
	log.Printf("process %d has lost its lock on %q in volume %d: %s", h.pid, h.node.path(""), v.number, reason)
	v.mu.Lock()
	v.lost[h] = true
	h.nameless = h.node.lastSeen().GetLinks() == 0
	v.mu.Notify()
	v.mu.Unlock()
	_, _ = v.client.sendTo(server, h.request(api.Op_OP_LOCK, everything)) // It fails only if they are gone.
	// This waits for the file's reads, and one of those may be waiting for the caller.
	go h.node.dropData()
}

// isFenced reports whether a request must fail because of a lost lock. Its holder can no longer use
// the file. An exclusive lock may have guarded any file, so nobody in the zone can change the volume.
// Both last until the holder has freed the lock or closed the file.
func (v *volume) isFenced(r *api.Request) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	uses := slices.Contains([]api.Op{api.Op_OP_READ, api.Op_OP_SYNC, api.Op_OP_TEST_LOCK}, r.GetOp())
	changes := r.GetOp() >= api.Op_OP_WRITE
	for h := range v.lost {
		own := r.GetHandle() == h.file.handle
		guardsOthers := h.ranges.Exclusive() && !h.nameless
		if own && (uses || changes) || changes && guardsOthers {
			return true
		}
	}
	return false
}

// lockedFiles returns an open file for each file that is locked.
func (v *volume) lockedFiles() map[*node]*file {
	v.mu.Lock()
	defer v.mu.Unlock()
	files := map[*node]*file{}
	for n, holders := range v.holders {
		files[n] = holders[0].file
	}
	return files
}

// noteLocked looks at each locked file, so that only what changes from now on counts as a change.
func (v *volume) noteLocked() {
	for n, f := range v.lockedFiles() {
		_, _ = n.send(f, &api.Request{Op: api.Op_OP_STAT}) // After a failure, the earlier look counts.
	}
}

// retakeAll takes the locks of all volumes again, if the host has another server.
func (r *root) retakeAll() {
	for _, v := range r.all() {
		if len(v.lockedFiles()) > 0 {
			r.client.ping()
			v.settle()
		}
	}
}

// watchServer keeps a connection open, to learn of the server's end even while nobody makes a request.
func (r *root) watchServer() {
	for {
		conn, err := r.client.dial()
		if err == nil {
			r.retakeAll()
			_, _ = io.Copy(io.Discard, conn) // The server sends nothing, so this returns when the link breaks.
			conn.Close()
		}
		select {
		case <-time.After(redialPause):
		case <-r.unmounted:
			return
		}
	}
}
