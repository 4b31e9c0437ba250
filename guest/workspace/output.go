package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/broadcast"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

const (
	// maxKept is how much of its latest output a command can replay.
	maxKept = 1 << 20
	// perPiece is charged against that for each, so that small ones are bounded too.
	perPiece = 128
	// maxPipe is the largest size that Linux lets an ordinary process give one.
	maxPipe = 1 << 20
)

// A source is our end of one of a command's streams.
type source struct {
	file *os.File
	wrap func([]byte) *api.Event_Data
}

func stdoutData(b []byte) *api.Event_Data {
	return &api.Event_Data{Output: &api.Event_Data_Stdout{Stdout: b}}
}

func stderrData(b []byte) *api.Event_Data {
	return &api.Event_Data{Output: &api.Event_Data_Stderr{Stderr: b}}
}

func terminalData(b []byte) *api.Event_Data {
	return &api.Event_Data{Output: &api.Event_Data_Pty{Pty: b}}
}

type piece struct {
	data *api.Event_Data
	cost int
}

// A reader has the number of the next piece that it is to get.
type reader struct{ next int }

// output is what a command has written. A reader that falls behind makes the
// command wait. With none, the oldest output is dropped.
type output struct {
	mu      broadcast.Mutex
	pieces  []piece
	first   int // The number of pieces[0].
	cost    int
	readers map[*reader]bool
	exited  bool
	// end is set once all that came before the exit is in pieces.
	end *api.Event_End
}

func (o *output) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	o.mu.Notify()
}

func (o *output) hasExited() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.exited
}

func (o *output) size() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.cost
}

func (o *output) join() (r *reader) {
	o.update(func() {
		if r = (&reader{o.first}); o.readers == nil {
			o.readers = map[*reader]bool{}
		}
		o.readers[r] = true
	})
	return r
}

func (o *output) leave(r *reader) { o.update(func() { delete(o.readers, r) }) }

// trim drops all that no reader is waiting for.
func (o *output) trim() { o.update(func() { o.shrink(0) }) }

// shrink reports whether it has come down to the limit. The caller holds mu.
func (o *output) shrink(limit int) bool {
	for o.cost > limit {
		for r := range o.readers {
			if r.next == o.first {
				return false
			}
		}
		o.cost, o.pieces[0] = o.cost-o.pieces[0].cost, piece{}
		o.pieces, o.first = o.pieces[1:], o.first+1
	}
	return true
}

func (o *output) add(s source, data []byte) {
	o.update(func() {
		p := piece{s.wrap(bytes.Clone(data)), len(data) + perPiece}
		_ = o.mu.Await(context.Background(), func() bool { return o.shrink(maxKept-p.cost) || o.exited })
		o.pieces, o.cost = append(o.pieces, p), o.cost+p.cost
	})
}

// next waits for a reader's next piece, or the end.
func (o *output) next(ctx context.Context, r *reader) (event *api.Event, err error) {
	o.update(func() {
		behind := func() bool { return r.next < o.first+len(o.pieces) }
		if err = o.mu.Await(ctx, func() bool { return behind() || o.end != nil }); behind() {
			event = &api.Event{Event: &api.Event_Data_{Data: o.pieces[r.next-o.first].data}}
			r.next++
		} else {
			event = &api.Event{Event: &api.Event_End_{End: o.end}}
		}
	})
	return event, err
}

// collect takes in the sources until wait returns. It does not wait for their
// ends, which a process in the background may put off for ever.
func (o *output) collect(sources []source, wait func() uint32) {
	var settled sync.WaitGroup
	for _, s := range sources {
		settled.Go(func() { o.pump(s) })
	}
	status := wait()
	o.update(func() { o.exited = true })
	for _, s := range sources {
		_ = s.file.SetReadDeadline(time.Now()) // It is open, and can be polled.
	}
	settled.Wait()
	end := &api.Event_End{ExitCode: int32(status), Exited: true, Status: fmt.Sprint("exit status ", status)}
	if status != 0 {
		end.Error = &end.Status
	}
	o.update(func() { o.end = end })
	// Such a process must neither block on its output, nor die of it.
	for _, s := range sources {
		go func() {
			defer s.file.Close()
			_ = s.file.SetReadDeadline(time.Time{})
			_, _ = io.Copy(io.Discard, s.file)
		}()
	}
}

// pump reads until the deadline, and then what is there by now.
func (o *output) pump(s source) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := s.file.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return
		}
		o.add(s, buffer[:n])
	}
	raw, _ := s.file.SyscallConn() // Fails only for nil.
	_ = raw.Control(func(fd uintptr) {
		for total := 0; total < maxPipe; {
			n, err := unix.Read(int(fd), buffer)
			if n > 0 {
				total += n
				o.add(s, buffer[:n])
			} else if !errors.Is(err, unix.EINTR) {
				return
			}
		}
	})
}
