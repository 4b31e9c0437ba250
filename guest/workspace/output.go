package workspace

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/edera-shim/edera/internal/broadcast"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// A command's output is a series of segments. The newest is in memory, and the others are in a file
// without a name, which is used as a ring. A segment is a series of records. Each has a channel, a
// length of two bytes, and data. A zero ends a segment that is not full.
const (
	segmentSize = 32 << 10
	recordHead  = 3
	// maxSegments holds 64 MiB, with room for the heads of records as short as a line.
	maxSegments = 2200
	// maxResident is the most output that an ended command keeps in memory.
	maxResident = 2 << 10
)

// A channel is one of a command's streams of output.
type channel byte

const (
	stdout channel = iota + 1
	stderr
	terminal
)

func (c channel) event(data []byte) *api.Event {
	wrapped := &api.Event_Data{}
	switch c {
	case stdout:
		wrapped.Output = &api.Event_Data_Stdout{Stdout: data}
	case stderr:
		wrapped.Output = &api.Event_Data_Stderr{Stderr: data}
	case terminal:
		wrapped.Output = &api.Event_Data_Pty{Pty: data}
	}
	return &api.Event{Event: &api.Event_Data_{Data: wrapped}}
}

// A reader has the position of the next record that it is to get.
type reader struct {
	segment, offset int
	// truncated is true if it has joined after some output was dropped.
	truncated bool
}

// output is what a command has written. A reader that falls a whole ring behind makes the
// command wait. With none, the oldest output is dropped.
type output struct {
	// dir is where the file is made, and capacity is the number of segments that it holds.
	dir      string
	capacity int
	// writing is held by the one who adds to the output, even while that waits for readers.
	writing sync.Mutex

	mu   broadcast.Mutex
	file *os.File
	// The file has the segments from first up to, but not including, newest.
	first, newest int
	tail          []byte
	readers       map[*reader]bool
	// end is set once all of the output has been added.
	end   *api.Event_End
	ended time.Time
}

func newOutput(dir string) *output {
	return &output{dir: dir, capacity: maxSegments, readers: map[*reader]bool{}}
}

func (o *output) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	o.mu.Notify()
}

// standing returns the size of what is kept, and when the output has ended. That is zero until it has.
func (o *output) standing() (size int, ended time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return (o.newest-o.first)*segmentSize + len(o.tail), o.ended
}

func (o *output) join() (r *reader) {
	o.update(func() {
		r = &reader{segment: o.first, truncated: o.first > 0}
		o.readers[r] = true
	})
	return r
}

func (o *output) leave(r *reader) { o.update(func() { delete(o.readers, r) }) }

// discard drops all of an ended command's output, unless it is being read. It reports whether it has.
func (o *output) discard() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.readers) > 0 {
		return false
	}
	if len(o.tail) > 0 {
		o.newest++
	}
	o.first = o.newest
	o.tail = nil
	if o.file != nil {
		o.file.Close()
		o.file = nil
	}
	return true
}

func (o *output) add(c channel, data []byte) {
	o.writing.Lock()
	defer o.writing.Unlock()
	o.update(func() {
		for len(data) > 0 {
			if len(o.tail)+recordHead >= segmentSize {
				o.seal()
			}
			n := min(len(data), segmentSize-len(o.tail)-recordHead)
			o.tail = append(o.tail, byte(c))
			o.tail = binary.BigEndian.AppendUint16(o.tail, uint16(n))
			o.tail = append(o.tail, data[:n]...)
			data = data[n:]
		}
	})
}

// finish follows the last add.
func (o *output) finish(end *api.Event_End) {
	o.update(func() {
		hasRoom := o.newest-o.first < o.capacity
		if len(o.tail) > maxResident && hasRoom && o.store() == nil {
			o.newest++
			o.tail = nil
		}
		o.tail = append([]byte(nil), o.tail...) // This frees the spare capacity.
		o.end = end
		o.ended = time.Now()
	})
}

// seal moves the newest segment to the file. The caller holds both locks.
func (o *output) seal() {
	if o.newest-o.first == o.capacity {
		o.awaitReaders(func(r *reader) bool { return r.segment > o.first })
		o.first++
	}
	if o.store() != nil {
		// The disk is full. Those who are reading still get everything.
		o.awaitReaders(func(r *reader) bool { return !o.hasMore(r) })
		o.first = o.newest + 1
		for r := range o.readers {
			r.segment = o.first
			r.offset = 0
		}
	}
	o.newest++
	o.tail = o.tail[:0]
}

func (o *output) awaitReaders(done func(*reader) bool) {
	o.mu.Notify()
	_ = o.mu.Await(context.Background(), func() bool { // That context never ends.
		for r := range o.readers {
			if !done(r) {
				return false
			}
		}
		return true
	})
}

func (o *output) offsetOf(segment int) int64 { return int64(segment%o.capacity) * segmentSize }

func (o *output) store() (err error) {
	if o.file == nil {
		if o.file, err = nameless(o.dir); err != nil {
			return err
		}
	}
	segment := o.tail
	if len(segment) < segmentSize {
		segment = append(segment, 0)
	}
	_, err = o.file.WriteAt(segment, o.offsetOf(o.newest))
	return err
}

func (o *output) hasMore(r *reader) bool { return r.segment < o.newest || r.offset < len(o.tail) }

// next waits for a reader's next events. Only the last of all is the end.
func (o *output) next(ctx context.Context, r *reader) (events []*api.Event, err error) {
	o.update(func() {
		err = o.mu.Await(ctx, func() bool { return o.hasMore(r) || o.end != nil })
		switch {
		case err != nil:
		case r.segment < o.newest:
			events, err = o.load(r)
		case r.offset < len(o.tail):
			events = decodeRecords(o.tail[r.offset:])
			r.offset = len(o.tail)
		default:
			events = []*api.Event{{Event: &api.Event_End_{End: o.end}}}
		}
	})
	return events, err
}

// load reads the rest of a reader's segment from the file.
func (o *output) load(r *reader) ([]*api.Event, error) {
	records := make([]byte, segmentSize-r.offset)
	_, err := o.file.ReadAt(records, o.offsetOf(r.segment)+int64(r.offset))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	r.segment++
	r.offset = 0
	return decodeRecords(records), nil
}

// decodeRecords copies the data of records into events. It joins neighbours that have the same channel.
func decodeRecords(records []byte) (events []*api.Event) {
	var joined []byte
	for len(records) > recordHead && records[0] != 0 {
		c := channel(records[0])
		end := min(recordHead+int(binary.BigEndian.Uint16(records[1:])), len(records))
		joined = append(joined, records[recordHead:end]...)
		records = records[end:]
		if len(records) <= recordHead || channel(records[0]) != c {
			events = append(events, c.event(joined))
			joined = nil
		}
	}
	return events
}
