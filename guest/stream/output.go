// Package stream gives a process's input and output offsets, so that the host
// can repeat a request without losing or doubling a byte.
package stream

import (
	"bytes"
	"context"
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/edera-shim/edera/internal/broadcast"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const readSize = 64 << 10

// Output holds what a process has written until the host has acknowledged it.
// When the host falls behind, the process blocks.
type Output struct {
	file *os.File
	raw  syscall.RawConn
	pump sync.WaitGroup

	mu    broadcast.Mutex
	start uint64 // The offset of held.
	held  bytes.Buffer
	eof   bool
}

// NewOutput takes over a pipe or terminal in non-blocking mode.
func NewOutput(file *os.File) *Output {
	raw, _ := file.SyscallConn() // Fails only for nil.
	o := &Output{file: file, raw: raw}
	o.pump.Go(func() {
		for o.awaitRoom() {
			if raw.Read(func(fd uintptr) bool {
				o.mu.Lock()
				defer o.mu.Unlock()
				// Settle may have used up the room since it was there.
				return o.held.Len() >= agent.MaxChunk || o.fill(fd) || o.eof
			}) != nil {
				return // Closed.
			}
		}
	})
	return o
}

func (o *Output) awaitRoom() (open bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.mu.Await(context.Background(), func() bool { return o.eof || o.held.Len() < agent.MaxChunk })
	return !o.eof
}

// fill reads once, and reports whether there was anything. The caller holds mu.
func (o *Output) fill(fd uintptr) bool {
	if o.eof {
		return false
	}
	var buf [readSize]byte
	n, err := unix.Read(int(fd), buf[:])
	switch {
	case errors.Is(err, unix.EAGAIN):
		return false
	case errors.Is(err, unix.EINTR):
		return true
	case n > 0:
		o.held.Write(buf[:n])
	default:
		o.eof = true // A terminal ends with EIO.
	}
	o.mu.Notify()
	return !o.eof
}

// Settle takes in all that has been written so far, and returns the offset of
// its end. Once a process has exited, that covers all of its own output, however
// long its children keep the stream open.
func (o *Output) Settle() (end uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.settle()
	return o.start + uint64(o.held.Len())
}

func (o *Output) settle() {
	_ = o.raw.Control(func(fd uintptr) { // Fails only after Close.
		for more := true; more && o.held.Len()+readSize <= agent.MaxBacklog; {
			more = o.fill(fd)
		}
	})
}

// Reset drops all that has been written so far, and counts from 0 again.
func (o *Output) Reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.settle()
	o.start, o.held = 0, bytes.Buffer{}
	o.mu.Notify()
}

// Read frees what lies before offset, and waits for what lies after it.
func (o *Output) Read(ctx context.Context, offset uint64) (data []byte, eof bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if offset >= o.start && offset-o.start <= uint64(o.held.Len()) {
		o.held.Next(int(offset - o.start))
		o.start = offset
		o.mu.Notify()
	}
	// start moves on if this request has been sent again, and answered.
	if err := o.mu.Await(ctx, func() bool { return o.start != offset || o.eof || o.held.Len() > 0 }); err != nil {
		return nil, false, err
	}
	if o.start != offset {
		return nil, false, status.Errorf(codes.OutOfRange, "offset %d is not in the stream, which is at %d", offset, o.start)
	}
	data = bytes.Clone(o.held.Bytes()[:min(o.held.Len(), agent.MaxChunk)])
	return data, o.eof && len(data) == o.held.Len(), nil
}

// Close ends the stream after what it holds.
func (o *Output) Close() {
	o.mu.Lock()
	o.eof = true
	o.mu.Notify()
	o.mu.Unlock()
	o.file.Close()
	o.pump.Wait()
}
