package stdio

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/edera-shim/edera/internal/broadcast"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// stallTimeout is how long the shim waits for a reader that makes no progress.
const stallTimeout = 10 * time.Second

// After a small chunk, fetch pauses so that more output can gather. A process that writes line by
// line would otherwise cost one call for each line.
const smallChunk, gatherPause = 32 << 10, 20 * time.Millisecond

// An output fetches one stream ahead of its reader: by a chunk while the process
// runs, and by at most agent.MaxBacklog more once it has exited.
type output struct {
	stream  agent.Stream
	sink    io.WriteCloser
	started bool
	// fifo is the sink's path if the sink is a FIFO, and otherwise empty.
	fifo fifoPath

	mu                 broadcast.Mutex
	queue              bytes.Buffer
	fetched, delivered uint64
	// source is where the stream comes from, and base is how much had been fetched before it.
	source *source
	base   uint64
	// Up to drainTo, fetch does not wait for the reader.
	drainTo             uint64
	fetchDone, sinkDone bool
}

func (o *output) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	o.mu.Notify()
}

func (o *output) await(ctx context.Context, ready func() bool) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.mu.Await(ctx, ready)
}

// switchTo makes what has not been fetched yet come from another source.
func (o *output) switchTo(next *source) {
	o.update(func() {
		o.source = next
		o.base = o.fetched
	})
}

func (o *output) fetch(ctx context.Context) error {
	defer o.update(func() { o.fetchDone = true })
	for {
		var from *source
		var offset uint64
		err := o.await(ctx, func() bool {
			from, offset = o.source, o.fetched-o.base
			return o.queue.Len() < agent.MaxChunk || o.fetched < o.drainTo
		})
		if err != nil {
			return err
		}
		resp, err := from.Read(from.ctx, o.stream, offset)
		data := resp.GetData()
		if err == nil && (len(data) > agent.MaxChunk || len(data) == 0 && !resp.GetEof()) {
			err = fmt.Errorf("the zone sent a chunk of %d bytes", len(data))
		}
		var current bool
		o.update(func() {
			current = o.source == from
			if current && err == nil {
				o.queue.Write(data)
				o.fetched += uint64(len(data))
			}
		})
		if current && (err != nil || resp.GetEof()) {
			return err
		}
		if current && len(data) < smallChunk {
			time.Sleep(gatherPause)
		}
	}
}

// deliver writes the queue to the sink. After a failed write it discards the rest, so that the
// process is not blocked.
func (o *output) deliver() (err error) {
	defer o.update(func() { o.sinkDone = true })
	// The writes are small so that flush can see the progress of a slow reader.
	buf := make([]byte, 32<<10)
	for n := 0; ; {
		o.update(func() { o.delivered += uint64(n) })
		o.mu.Lock()
		_ = o.mu.Await(context.Background(), func() bool { return o.queue.Len() > 0 || o.fetchDone })
		n, _ = o.queue.Read(buf)
		o.mu.Unlock()
		if n == 0 {
			return err
		}
		if err == nil {
			_, err = o.sink.Write(buf[:n])
		}
	}
}

func (o *output) drain(ctx context.Context, end uint64) error {
	// The chunk in flight is not in the zone's count of its backlog.
	o.update(func() { o.drainTo = o.base + min(end, o.fetched-o.base+agent.MaxBacklog+agent.MaxChunk) })
	return o.await(ctx, func() bool { return o.fetched >= o.drainTo || o.fetchDone })
}

// flush waits for output to be written to the sink, and reports whether it all was. It waits for
// the output up to the process's exit or, if whole is set, for everything that will be fetched.
func (o *output) flush(ctx context.Context, whole bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	done := func() bool { return o.sinkDone || !whole && o.delivered >= o.drainTo }
	for stalled := false; !stalled && !done(); {
		before := o.delivered
		ctx, cancel := context.WithTimeout(ctx, stallTimeout)
		stalled = o.mu.Await(ctx, func() bool { return done() || o.delivered > before }) != nil
		cancel()
	}
	return done()
}
