package stream

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Input passes each byte that the host sends to a process, once.
type Input struct {
	file     *os.File
	terminal bool

	mu      sync.Mutex
	written uint64
}

// NewInput takes over a pipe or terminal in non-blocking mode. The end of the
// input closes a pipe. It leaves a terminal open, since that carries output too.
func NewInput(file *os.File, terminal bool) *Input { return &Input{file: file, terminal: terminal} }

// Write writes what is new in data, which starts at offset. It blocks while the
// process does not read. closed means that the process takes no more.
func (in *Input) Write(ctx context.Context, offset uint64, data []byte, eof bool) (closed bool, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if offset > in.written {
		return false, status.Errorf(codes.OutOfRange, "offset %d leaves a gap after %d", offset, in.written)
	}
	if data = data[min(in.written-offset, uint64(len(data))):]; len(data) > 0 {
		n, err := in.write(ctx, data)
		in.written += uint64(n)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return false, ctx.Err()
		}
		closed = err != nil
	}
	if eof && !in.terminal {
		in.Close()
	}
	return closed, nil
}

// Append is Write for a caller that never sends anything twice.
func (in *Input) Append(ctx context.Context, data []byte) (closed bool, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if _, err = in.write(ctx, data); errors.Is(err, os.ErrDeadlineExceeded) {
		return false, ctx.Err()
	}
	return err != nil, nil
}

func (in *Input) write(ctx context.Context, data []byte) (int, error) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = in.file.SetWriteDeadline(time.Now()) // Fails only once closed.
		close(interrupted)
	})
	defer func() {
		if !stop() {
			<-interrupted
			_ = in.file.SetWriteDeadline(time.Time{})
		}
	}()
	return in.file.Write(data)
}

// Reset counts from 0 again.
func (in *Input) Reset() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.written = 0
}

// Close ends the input, and any Write in progress.
func (in *Input) Close() { in.file.Close() }
