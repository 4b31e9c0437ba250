package channel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/guest/session"
	"github.com/edera-shim/edera/guest/stream"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// echo is an agent with the real session and streams, whose one process is a pipe.
type echo struct {
	agent.AgentService
	session         session.Session
	version         uint32
	input           *stream.Input
	output          *stream.Output
	signals, resets atomic.Int32
}

func (e *echo) Hello(_ context.Context, r *agent.HelloRequest) (*agent.HelloResponse, error) {
	e.session.Begin(r.GetEpoch(), func() { e.resets.Add(1) })
	return &agent.HelloResponse{Version: e.version}, nil
}

func (e *echo) Signal(context.Context, *agent.SignalRequest) (*emptypb.Empty, error) {
	e.signals.Add(1)
	return &emptypb.Empty{}, nil
}

func (*echo) Start(context.Context, *agent.Ref) (*emptypb.Empty, error) {
	return nil, status.Error(codes.NotFound, "\x1b[2J"+strings.Repeat("x", 1<<16))
}

func (*echo) MountImage(context.Context, *agent.MountImageRequest) (*emptypb.Empty, error) {
	return nil, &os.PathError{Op: "mount", Path: "/dev/xvdd1", Err: syscall.ENOENT}
}

func (*echo) Create(context.Context, *agent.CreateRequest) (*agent.Started, error) {
	return nil, &os.PathError{Op: "mount", Path: "/dev/xvdd1", Err: syscall.ENOENT}
}

func (e *echo) Read(ctx context.Context, r *agent.ReadRequest) (*agent.ReadResponse, error) {
	data, eof, err := e.output.Read(ctx, r.GetOffset())
	return &agent.ReadResponse{Data: data, Eof: eof}, err
}

func (e *echo) Write(ctx context.Context, r *agent.WriteRequest) (*agent.WriteResponse, error) {
	closed, err := e.input.Write(ctx, r.GetOffset(), r.GetData(), r.GetEof())
	return &agent.WriteResponse{Closed: closed}, err
}

func serve(t *testing.T, version uint32) (*echo, Dialer) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	r, w, failure := os.Pipe()
	if err := errors.Join(err, failure); err != nil {
		t.Fatal(err)
	}
	e := &echo{version: version, input: stream.NewInput(w, false), output: stream.NewOutput(r)}
	server, _ := ttrpc.NewServer(ttrpc.WithUnaryServerInterceptor(e.session.Intercept))
	agent.RegisterAgentService(server, e)
	go server.Serve(t.Context(), session.Newest(listener)) //nolint:errcheck // Ends with Close.
	t.Cleanup(func() { server.Close(); e.input.Close(); e.output.Close() })
	return e, func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", socket) }
}

func open(t *testing.T, dial Dialer) *Channel {
	c := Open(t.Context(), dial)
	t.Cleanup(func() { c.Close(errors.New("the test is over")) })
	return c
}

// brittle breaks after it has read a number of bytes, which loses the answers
// to calls that the agent has already carried out.
type brittle struct {
	net.Conn
	left int
}

func (b *brittle) Read(p []byte) (int, error) {
	if b.left == 0 {
		b.Close()
		return 0, io.ErrUnexpectedEOF
	}
	n, err := b.Conn.Read(p[:min(len(p), b.left)])
	b.left -= n
	return n, err
}

func TestRedialLosesAndRepeatsNothing(t *testing.T) {
	e, dial := serve(t, agent.Version)
	random := rand.New(rand.NewPCG(3, 3))
	var dials atomic.Int32
	c := open(t, func(ctx context.Context) (net.Conn, error) {
		dials.Add(1)
		conn, err := dial(ctx)
		return &brittle{conn, random.IntN(3 * agent.MaxChunk >> random.IntN(12))}, err
	})
	want := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)

	const signals, chunk = 200, 10_000
	var work sync.WaitGroup
	work.Go(func() {
		for range signals {
			if _, err := Call(t.Context(), c, agent.AgentService.Signal, &agent.SignalRequest{}); err != nil {
				t.Error(err)
			}
		}
	})
	work.Go(func() {
		for offset := 0; offset < len(want); offset += chunk {
			end := min(offset+chunk, len(want))
			request := &agent.WriteRequest{Offset: uint64(offset), Data: want[offset:end], Eof: end == len(want)}
			if _, err := Poll(t.Context(), c, agent.AgentService.Write, request); err != nil {
				t.Error(err)
			}
		}
	})
	var got []byte
	for eof := false; !eof; {
		resp, err := Poll(t.Context(), c, agent.AgentService.Read, &agent.ReadRequest{Offset: uint64(len(got))})
		if err != nil {
			t.Fatal(err)
		}
		got, eof = append(got, resp.GetData()...), resp.GetEof()
	}
	work.Wait()
	if !bytes.Equal(got, want) || e.signals.Load() != signals || e.resets.Load() != 0 || dials.Load() < 3 {
		t.Errorf("over %d connections: %d of %d bytes, %d of %d signals, %d resets",
			dials.Load(), len(got), len(want), e.signals.Load(), signals, e.resets.Load())
	}
}

func TestNewEpochStartsAfresh(t *testing.T) {
	e, dial := serve(t, agent.Version)
	for range 2 {
		c := open(t, dial)
		// Call 1 of each epoch.
		if _, err := Call(t.Context(), c, agent.AgentService.Signal, &agent.SignalRequest{}); err != nil {
			t.Fatal(err)
		}
		c.Close(errors.New("saved"))
	}
	if e.signals.Load() != 2 || e.resets.Load() != 1 {
		t.Errorf("%d calls ran and %d resets, want 2 and 1", e.signals.Load(), e.resets.Load())
	}
}

func TestNewerAgentIsRefused(t *testing.T) {
	_, dial := serve(t, agent.Version+1)
	if err := open(t, dial).Ready(t.Context()); err == nil || !strings.Contains(err.Error(), "protocol version") {
		t.Errorf("Ready = %v, want an error about the version", err)
	}
}

func TestErrorsOfTheZoneAreTamed(t *testing.T) {
	_, dial := serve(t, agent.Version)
	_, err := Call(t.Context(), open(t, dial), agent.AgentService.Start, &agent.Ref{})
	if !errdefs.IsNotFound(err) || len(err.Error()) > 2000 || strings.Contains(err.Error(), "\x1b") {
		t.Errorf("got %.100q, of %d bytes", err, len(err.Error()))
	}
}

// A user who is told "not found" looks for a mistake in the name of her template or image.
func TestAFileThatTheAgentMissesIsNoMissingObject(t *testing.T) {
	_, dial := serve(t, agent.Version)
	c := open(t, dial)
	_, mountErr := Call(t.Context(), c, agent.AgentService.MountImage, &agent.MountImageRequest{})
	_, createErr := Call(t.Context(), c, agent.AgentService.Create, &agent.CreateRequest{Handle: 1})
	const want = "in the zone: mount /dev/xvdd1: no such file or directory"
	for _, err := range []error{mountErr, createErr} {
		if err == nil || err.Error() != want || errdefs.IsNotFound(err) {
			t.Errorf("got %v, want %q of no class", err, want)
		}
	}
}

func TestCloseFailsPendingCalls(t *testing.T) {
	_, dial := serve(t, agent.Version)
	c, cause := open(t, dial), errors.New("the zone has crashed")
	go c.Close(cause)
	if _, err := Poll(t.Context(), c, agent.AgentService.Read, &agent.ReadRequest{}); !errors.Is(err, cause) {
		t.Errorf("Poll = %v, want %v", err, cause)
	}
}
