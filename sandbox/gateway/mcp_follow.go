package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// A transcript collects the events of a command for one answer.
type transcript struct {
	stdout, stderr io.Writer
	// started is closed at the command's first event.
	started chan struct{}

	mu sync.Mutex
	// sealed is set before the answer is made. Nothing changes from then on.
	sealed bool
	// truncated is true if the sandbox no longer has the earliest output.
	truncated bool
	// end is nil while the command runs.
	end *wire.Event_End
}

// An answerer turns a sealed transcript into a tool's output.
type answerer[Out any] func(handle) (Out, error)

func newTranscript(stdout, stderr io.Writer) *transcript {
	return &transcript{stdout: stdout, stderr: stderr, started: make(chan struct{})}
}

func (t *transcript) hasStarted() bool {
	select {
	case <-t.started:
		return true
	default:
		return false
	}
}

func (t *transcript) add(message *wire.CommandEvent) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.hasStarted() {
		close(t.started)
	}
	if t.sealed {
		return nil
	}
	event := message.GetEvent()
	t.truncated = t.truncated || event.GetStart().GetTruncated()
	t.end = cmp.Or(event.GetEnd(), t.end)
	if _, err := t.stdout.Write(event.GetData().GetStdout()); err != nil {
		return err
	}
	_, err := t.stderr.Write(event.GetData().GetStderr())
	return err
}

func (t *transcript) seal() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sealed = true
}

// A job is a command that a tool wants to run.
type job struct {
	kind    handleKind
	sandbox string
	program func(*api.Sandbox) (*wire.Program, error)
	timeout *int32
	grants  []string
}

// launch starts a job, and fills its transcript until it ends or the call is due. If the call is cancelled first,
// the job is killed, since nobody would get its handle.
func (c *toolCall) launch(ctx context.Context, j job, into *transcript) (handle, error) {
	timeout, err := seconds("timeout", j.timeout, defaultTimeout)
	if err != nil {
		return handle{}, err
	}
	req, err := c.begin(ctx, j.sandbox)
	if err != nil {
		return handle{}, err
	}
	program, err := j.program(req.sandbox)
	if err == nil {
		_, err = c.enter(c.key)
	}
	if err != nil {
		req.end()
		return handle{}, err
	}
	h := handle{j.kind, req.sandbox.Name, cmp.Or(c.tag, "mcp-"+rand.Text())}
	start := &wire.StartRequest{Process: program, Tag: &h.detail, Stdin: new(false)}
	detached := context.WithoutCancel(ctx)
	finished := make(chan struct{})
	var failure error
	// This is an open request of its own until the job ends. It keeps the sandbox awake, and holds the job's grants.
	go func() {
		defer close(finished)
		defer req.leave()
		defer req.end()
		failure = req.runJob(detached, start, time.Duration(timeout)*time.Second, j.grants, into)
	}()
	defer into.seal()

	c.report("running")
	// Only a job that has started can be given a handle, or be killed.
	started := into.started
	var due <-chan time.Time
	for {
		select {
		case <-started:
			started = nil
			due = time.After(time.Until(c.due))
		case <-due:
			return h, nil
		case <-finished:
			if failure == nil && into.end == nil {
				return h, errNoEnd
			}
			return h, failure
		case <-ctx.Done():
			go func() {
				select {
				case <-into.started:
					_ = killTagged(detached, req.workspace, h.detail) // Its timeout ends it otherwise.
				case <-finished:
				}
			}()
			return h, context.Cause(ctx)
		}
	}
}

// runJob runs a command that the sandbox kills after a timeout.
func (req *sandboxRequest) runJob(
	ctx context.Context, start *wire.StartRequest, timeout time.Duration, grants []string, into *transcript,
) error {
	ctx, cancel := context.WithTimeout(ctx, timeout+time.Minute) // A hostile sandbox may never end the stream.
	defer cancel()
	start.TimeoutSeconds = timeout.Seconds()
	err := req.run(ctx, start, grants, into.add)
	if !problem.Unsupported.Is(err) || into.hasStarted() {
		return err
	}
	// The workspace in an older snapshot has no timeouts, so the gateway keeps the time.
	start.TimeoutSeconds = 0
	var timedOut atomic.Bool
	killer := time.AfterFunc(timeout, func() {
		timedOut.Store(true)
		_ = killTagged(ctx, req.workspace, start.GetTag()) // The command may have just ended.
	})
	defer killer.Stop()
	return req.run(ctx, start, grants, func(message *wire.CommandEvent) error {
		if end := message.GetEvent().GetEnd(); end != nil {
			end.TimedOut = timedOut.Load()
		}
		return into.add(message)
	})
}

// attach follows the job of a handle from its oldest output, until it ends or the call is due.
func (c *toolCall) attach(ctx context.Context, req *sandboxRequest, h handle) (any, error) {
	if h.kind == codeHandle {
		return replay(ctx, c, req, h, codeTranscript)
	}
	return replay(ctx, c, req, h, commandTranscript)
}

func replay[Out any](
	ctx context.Context, c *toolCall, req *sandboxRequest, h handle, prepare func() (*transcript, answerer[Out]),
) (none Out, _ error) {
	into, answer := prepare()
	due, err := c.untilDue(ctx, "running", func(ctx context.Context) error {
		command := &wire.CommandRequest{Process: wire.ByTag(h.detail)}
		return workspace.Stream(ctx, req.workspace, wire.Attach, command, into.add)
	})
	if problem.NotFound.Is(err) {
		return none, problem.NotFound.Errorf("%w: it ended long ago, or the sandbox has been rolled back", err)
	}
	if err != nil {
		return none, err
	}
	if !due && into.end == nil {
		return none, errNoEnd
	}
	return answer(h)
}

var errNoEnd = problem.Internal.Errorf("the sandbox has not said how the command has ended")
