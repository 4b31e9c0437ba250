package workspace

import (
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

const (
	maxRunning = 128
	// Commands that have ended are kept, latest first, within both of these.
	maxEnded       = 256
	maxEndedOutput = 128 << 20
	// exitNotice is how long it may take to learn of the exit of a process that has closed its input.
	exitNotice = time.Second
)

var errEnded = problem.NotFound.Errorf("the command has ended")

// commands is the table of those that run, or have lately.
type commands struct {
	Options
	log log

	mu sync.Mutex
	// all has the oldest first. A process id may come up twice.
	all   []*command
	trees int
}

func (t *commands) find(s *api.Selector) (*command, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range slices.Backward(t.all) {
		if c.info.GetPid() == s.GetPid() || s.GetTag() != "" && c.info.GetTag() == s.GetTag() {
			return c, nil
		}
	}
	if s.GetTag() != "" {
		return nil, problem.NotFound.Errorf("no command has the tag %.100q", s.GetTag())
	}
	return nil, problem.NotFound.Errorf("no command has the pid %d", s.GetPid())
}

func (t *commands) running() (list []*api.Commands_Command) {
	for _, c := range t.all {
		if !c.hasExited() {
			list = append(list, c.info)
		}
	}
	return list
}

// forget drops the ended commands that are beyond the limits.
func (t *commands) forget() {
	type ending struct {
		*command
		size int
		at   time.Time
	}
	var ended []ending
	for _, c := range t.all {
		if size, at := c.output.standing(); !at.IsZero() {
			ended = append(ended, ending{c, size, at})
		}
	}
	slices.SortFunc(ended, func(a, b ending) int { return b.at.Compare(a.at) })
	total := 0
	for i, e := range ended {
		gone := e.tree.remove()
		total += e.size
		if i < maxEnded && total <= maxEndedOutput || !e.output.discard() {
			continue
		}
		total -= e.size
		// One that has left processes behind is still the way to kill them.
		if i >= maxEnded && gone {
			t.all = slices.DeleteFunc(t.all, func(c *command) bool { return c == e.command })
		}
	}
}

func (t *commands) add(call *call, r *api.StartRequest) (*command, *reader, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forget()
	running := t.running()
	if len(running) >= maxRunning {
		return nil, nil, problem.Exhausted.Errorf("the sandbox is running %d commands, which is the limit", maxRunning)
	}
	if tag := r.GetTag(); tag != "" && slices.ContainsFunc(running, func(c *api.Commands_Command) bool { return c.GetTag() == tag }) {
		return nil, nil, problem.Exists.Errorf("a command with the tag %.100q is running", tag)
	}
	t.trees++
	c := &command{
		user:   call.user,
		tree:   newTree(t.Cgroups, t.trees),
		output: newOutput(t.Spool),
		log:    &t.log,
		exited: make(chan struct{}),
	}
	first := c.output.join() // Before there is any output to miss.
	if err := c.start(t.Reaper, call.place, r); err != nil {
		c.tree.remove()
		return nil, nil, err
	}
	t.all = append(t.all, c)
	return c, first, nil
}

func (t *commands) start(call *call, r *api.StartRequest, send func(*api.CommandEvent) error) error {
	c, first, err := t.add(call, r)
	if err != nil {
		return err
	}
	return c.follow(call, first, send)
}

func (t *commands) attach(call *call, r *api.CommandRequest, send func(*api.CommandEvent) error) error {
	c, err := t.find(r.GetProcess())
	if err != nil {
		return err
	}
	return c.follow(call, c.output.join(), send)
}

func (t *commands) list(_ *call, _ *api.Nothing, send func(*api.Commands) error) error {
	t.mu.Lock()
	running := t.running()
	t.mu.Unlock()
	return inParts(running, func(part []*api.Commands_Command) error { return send(&api.Commands{Processes: part}) })
}

// with is the shape of a call that acts on a command and returns nothing.
func (t *commands) with(s *api.Selector, act func(*command) error) (*api.Nothing, error) {
	c, err := t.find(s)
	if err != nil {
		return nil, err
	}
	return &api.Nothing{}, act(c)
}

func (t *commands) kill(_ *call, r *api.SignalRequest) (*api.Nothing, error) {
	if r.GetSignal() != api.Signal_SIGNAL_SIGKILL && r.GetSignal() != api.Signal_SIGNAL_SIGTERM {
		return nil, problem.Invalid.Errorf("the signal must be SIGTERM or SIGKILL")
	}
	return t.with(r.GetProcess(), func(c *command) error { return c.tree.signal(syscall.Signal(r.GetSignal())) })
}

func (t *commands) resize(_ *call, r *api.ResizeRequest) (*api.Nothing, error) {
	return t.with(r.GetProcess(), func(c *command) error {
		if c.hasExited() {
			return errEnded
		}
		if c.terminal == nil {
			return problem.WrongState.Errorf("the command has no terminal")
		}
		return setSize(c.terminal, r.GetPty().GetSize())
	})
}

func (t *commands) sendInput(call *call, r *api.InputRequest) (*api.Nothing, error) {
	return t.with(r.GetProcess(), func(c *command) error {
		if c.hasExited() {
			return errEnded
		}
		if c.input == nil {
			return problem.WrongState.Errorf("the command was started without stdin")
		}
		closed, err := c.input.Append(call, slices.Concat(r.GetInput().GetStdin(), r.GetInput().GetPty()))
		if !closed {
			return err
		}
		select {
		case <-c.exited:
			return errEnded
		case <-time.After(exitNotice):
			return problem.WrongState.Errorf("the command's stdin is closed")
		}
	})
}

func (t *commands) closeInput(_ *call, r *api.CommandRequest) (*api.Nothing, error) {
	return t.with(r.GetProcess(), func(c *command) error {
		if c.terminal != nil {
			return problem.WrongState.Errorf("the input of a terminal cannot be closed; send ^D (Ctrl-D) to end it")
		} else if c.input != nil {
			c.input.Close()
		}
		return nil
	})
}
