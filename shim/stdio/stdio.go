// Package stdio carries a process's streams between containerd's FIFOs and the zone.
package stdio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/fifo"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// These limit how long the shim waits for a reader to open a FIFO, and to finish reading it.
const openTimeout, closeTimeout = time.Minute, time.Minute

// Config holds containerd's names for the streams. An empty name means that the stream is not
// wanted.
type Config struct {
	Stdin, Stdout, Stderr string
	Terminal              bool
}

// Remote is the zone's end of the streams. Both methods block, and both take the caller's offset in
// the stream.
type Remote interface {
	Read(ctx context.Context, stream agent.Stream, offset uint64) (*agent.ReadResponse, error)
	Write(ctx context.Context, offset uint64, data []byte, eof bool) (*agent.WriteResponse, error)
}

// A source is a Remote with a context that ends once the streams have another.
type source struct {
	Remote
	ctx   context.Context
	leave context.CancelFunc
}

// Streams are the open streams of one process.
type Streams struct {
	config Config
	stdin  io.ReadCloser
	// stdinHold keeps a client that detaches from ending the input.
	stdinHold io.Closer
	outputs   [2]*output // The index is an agent.Stream.
	files     undo.Stack

	source  atomic.Pointer[source]
	closing context.Context
	close   context.CancelFunc
	pumps   sync.WaitGroup
	once    sync.Once
}

// Open opens the host's ends. The caller must call Close.
func Open(ctx context.Context, c Config) (_ *Streams, err error) {
	s := &Streams{config: c}
	defer s.files.RunIf(&err)
	s.closing, s.close = context.WithCancel(context.WithoutCancel(ctx))
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()

	for i, name := range []string{c.Stdout, c.Stderr} {
		var sink io.WriteCloser
		switch {
		case c.Terminal && i == 1, name == "" && !c.Terminal:
			continue
		case name == "":
			// The terminal would fill up if nothing read its output.
			sink, err = os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		default:
			sink, err = s.openSink(ctx, name)
		}
		if err != nil {
			return nil, fmt.Errorf("open output %s: %w", name, err)
		}
		s.files.Push(closer(sink))
		s.outputs[i] = &output{stream: agent.Stream(i), sink: sink}
		if isFifo, _ := fifo.IsFifo(name); isFifo {
			s.outputs[i].fifo = fifoPath(name)
		}
	}
	if c.Stdin != "" {
		// The reading end opens in the background, and completes once the writing end below is
		// open.
		if s.stdin, err = s.openFifo(s.closing, c.Stdin, syscall.O_RDONLY|syscall.O_NONBLOCK); err != nil {
			return nil, err
		}
		if s.stdinHold, err = s.openFifo(ctx, c.Stdin, syscall.O_WRONLY); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Streams) openFifo(ctx context.Context, path string, flags int) (io.ReadWriteCloser, error) {
	f, err := fifo.OpenFifo(ctx, path, flags, 0)
	if err == nil {
		s.files.Push(closer(f))
	}
	return f, err
}

func (s *Streams) openSink(ctx context.Context, name string) (io.WriteCloser, error) {
	if !filepath.IsAbs(name) {
		u, err := url.Parse(name)
		if err != nil || u.Scheme != "file" {
			return nil, fmt.Errorf("only FIFOs and file:// are supported: %w", errdefs.ErrInvalidArgument)
		}
		if err := os.MkdirAll(filepath.Dir(u.Path), 0o755); err != nil {
			return nil, err
		}
		name = u.Path
	}
	isFifo, err := fifo.IsFifo(name)
	if err != nil {
		return nil, err
	}
	if !isFifo {
		return os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	}
	sink, err := s.openFifo(ctx, name, syscall.O_WRONLY)
	if err == nil {
		// The shim holds a reading end too, so that writes block rather than fail while containerd
		// restarts.
		_, err = s.openFifo(ctx, name, syscall.O_RDONLY)
	}
	return sink, err
}

func closer(c io.Closer) func() error {
	return func() error {
		if err := c.Close(); !errors.Is(err, os.ErrClosed) {
			return err
		}
		return nil
	}
}

// Config returns what Open was given.
func (s *Streams) Config() Config { return s.config }

// Wanted tells the agent which streams to provide.
func (s *Streams) Wanted() *agent.Stdio {
	return &agent.Stdio{
		Stdin:    s.stdin != nil,
		Stdout:   s.outputs[0] != nil,
		Stderr:   s.outputs[1] != nil,
		Terminal: s.config.Terminal,
	}
}

// Start begins to copy the streams. Call it once the process exists.
func (s *Streams) Start(remote Remote) {
	s.Switch(remote)
	for _, o := range s.outputs {
		if o != nil {
			o.started = true
			s.pumps.Go(func() { s.report(o.fetch(s.closing)) })
			s.pumps.Go(func() {
				s.report(o.deliver())
				// The sink stays open until it has been read, because a restarted containerd cannot
				// open a FIFO that has no writer.
				o.fifo.awaitRead(s.closing, math.MaxInt64)
				o.sink.Close()
			})
		}
	}
	if s.stdin != nil {
		s.pumps.Go(func() { s.report(s.forward()) })
	}
}

// Switch goes on with another process in place of the one that the streams had. Its streams begin
// at offset 0. The output of the former that the host does not have yet is lost. Switch does not block.
func (s *Streams) Switch(remote Remote) {
	next := &source{Remote: remote}
	next.ctx, next.leave = context.WithCancel(s.closing)
	for _, o := range s.outputs {
		if o != nil {
			o.switchTo(next)
		}
	}
	if previous := s.source.Swap(next); previous != nil {
		previous.leave()
	}
}

func (s *Streams) report(err error) {
	if err != nil && s.closing.Err() == nil {
		log.G(s.closing).WithError(err).Debug("a stream has ended early")
	}
}

// forward copies the input to the process, until it ends.
func (s *Streams) forward() error {
	buf := make([]byte, 64<<10)
	var to *source
	var offset uint64
	var open bool
	for {
		n, err := s.stdin.Read(buf)
		for sent := false; !sent; sent = to == s.source.Load() {
			if now := s.source.Load(); now != to {
				to, offset, open = now, 0, true
			}
			// Input that the process refuses is dropped, so as not to block the client.
			if open {
				resp, failure := to.Write(to.ctx, offset, buf[:n], err != nil)
				open = failure == nil && !resp.GetClosed()
				offset += uint64(n)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// CloseStdin lets the input end once the client has closed it too.
func (s *Streams) CloseStdin() error {
	if s.stdinHold == nil {
		return nil
	}
	return closer(s.stdinHold)()
}

// Drain returns once the host has the output of a process that has exited. It
// does not wait for the reader, which may be slow or absent.
func (s *Streams) Drain(ctx context.Context, exit *agent.Exit) (err error) {
	for i, end := range []uint64{exit.GetStdoutEnd(), exit.GetStderrEnd()} {
		if o := s.outputs[i]; o != nil {
			err = errors.Join(err, o.drain(ctx, end))
		}
	}
	return err
}

// Flush returns once the reader has taken the output that Drain fetched, or has stalled. Call it
// after Drain.
func (s *Streams) Flush(ctx context.Context) {
	for _, o := range s.outputs {
		if o != nil && o.flush(ctx, false) {
			o.fifo.awaitRead(ctx, stallTimeout)
		}
	}
}

// Close delivers the output that the host holds, unless the reader has stalled, and closes all
// streams. It is safe to call more than once.
func (s *Streams) Close() (err error) {
	s.once.Do(func() {
		s.close()
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		var flushed []fifoPath
		for _, o := range s.outputs {
			if o != nil && o.started && o.flush(ctx, true) {
				flushed = append(flushed, o.fifo)
			}
		}
		err = s.files.Run()
		s.pumps.Wait()
		// containerd's client closes its end as soon as an exec has been deleted.
		for _, path := range flushed {
			path.awaitRead(ctx, stallTimeout)
		}
	})
	return err
}
