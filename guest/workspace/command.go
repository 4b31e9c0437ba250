package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/guest/reaper"
	"github.com/edera-shim/edera/guest/stream"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

const (
	// pathVariable repeats PATH, for login shells.
	pathVariable = "EDERA_PATH"
	defaultPath  = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxProgram keeps a command's line in the list within one reply.
	maxProgram = api.MaxReply - 1024
	// never is the timeout of a command that has none.
	never = 100 * 365 * 24 * time.Hour
)

// A command ends when its first process does. What that has started goes on.
type command struct {
	info   *api.Commands_Command
	user   account
	tree   *tree
	output *output
	log    *log
	// exited is closed when the first process has exited. The output may end a little later.
	exited chan struct{}
	// Each of these is nil for a command that has none.
	input    *stream.Input
	terminal *os.File
}

func (c *command) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

func timeoutOf(r *api.StartRequest) (time.Duration, error) {
	switch seconds := r.GetTimeoutSeconds(); {
	case seconds < 0 || math.IsNaN(seconds):
		return 0, problem.Invalid.Errorf("timeoutSeconds is %v, and must not be below 0", seconds)
	case seconds == 0 || seconds > never.Seconds():
		return never, nil
	default:
		return time.Duration(seconds * float64(time.Second)), nil
	}
}

func (c *command) start(children *reaper.Reaper, at place, r *api.StartRequest) error {
	if size := proto.Size(r); size > maxProgram {
		return problem.Invalid.Errorf("the command and its environment have %d bytes, but the limit is %d",
			size, maxProgram)
	}
	timeout, err := timeoutOf(r)
	if err != nil {
		return err
	}
	program := r.GetProcess()
	dir := at.resolve(program.GetCwd())
	if !isDir(dir) {
		return problem.Invalid.Errorf("the working directory %.200q does not exist", dir)
	}
	env := environment(c.user, at, r)
	path, err := find(program.GetCmd(), dir, env["PATH"])
	if err != nil {
		return err
	}
	theirs, sources, err := c.open(r)
	defer closeAll(theirs)
	var child *reaper.Child
	if err == nil {
		argv := append([]string{path}, program.GetArgs()...)
		child, err = c.tree.start(children, argv, c.attributes(dir, env, theirs))
	}
	if err != nil {
		for _, s := range sources {
			s.file.Close()
		}
		c.closePipe()
		return problem.Invalid.Errorf("%w", err)
	}
	c.info = &api.Commands_Command{Config: program, Pid: uint32(child.Pid), Tag: r.Tag}
	c.log.noteStart(c.info.GetPid(), program)
	go c.supervise(child, sources, timeout)
	return nil
}

func (c *command) attributes(dir string, env map[string]string, streams []*os.File) *syscall.ProcAttr {
	attr := &syscall.ProcAttr{
		Dir: dir,
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: c.terminal != nil, Credential: c.user.credential},
	}
	for _, key := range slices.Sorted(maps.Keys(env)) {
		attr.Env = append(attr.Env, key+"="+env[key])
	}
	for _, f := range streams {
		attr.Files = append(attr.Files, f.Fd())
		// Only a stream's owner can open it again, as /dev/stdout. The command can do without that.
		if c.user.uid() != 0 && f.Name() != os.DevNull {
			_ = f.Chown(int(c.user.uid()), -1)
		}
	}
	return attr
}

func (c *command) closePipe() {
	if c.input != nil && c.terminal == nil {
		c.input.Close()
	}
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// environment returns the variables of a command. Its own override the image's, which override our defaults.
func environment(user account, at place, r *api.StartRequest) map[string]string {
	env := map[string]string{"LANG": "C.UTF-8"}
	if r.GetPty() != nil {
		env["TERM"] = "xterm"
	}
	for _, variable := range os.Environ() {
		key, value, _ := strings.Cut(variable, "=")
		env[key] = value
	}
	// Our own HOSTNAME is that of the first sandbox of a lineage.
	env["HOSTNAME"], _ = os.Hostname()
	env["HOME"] = at.home
	env["USER"] = user.name
	env["LOGNAME"] = user.name
	maps.Copy(env, r.GetProcess().GetEnvs())
	env["PATH"] = cmp.Or(env["PATH"], defaultPath)
	if at.programs != "" {
		env["PATH"] += ":" + at.programs
	}
	env[pathVariable] = env["PATH"]
	return env
}

// find looks a program up as a shell would. Clients ask for bash without knowing
// the image, so sh stands in for it.
func find(name, dir, path string) (string, error) {
	candidates := []string{name}
	if name == "/bin/bash" {
		candidates = append(candidates, "/usr/local/bin/bash", "/bin/sh")
	} else if !strings.Contains(name, "/") {
		candidates = nil
		for _, dir := range filepath.SplitList(path) {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	for _, candidate := range candidates {
		if !filepath.IsAbs(candidate) {
			candidate = filepath.Join(dir, candidate)
		}
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return candidate, nil
		}
	}
	return "", problem.Invalid.Errorf("the sandbox has no program %.200q", name)
}

// open returns the process's three streams, and our ends of its output.
func (c *command) open(r *api.StartRequest) (theirs []*os.File, sources []source, err error) {
	if r.GetPty() != nil {
		master, slave, err := openTerminal()
		if err != nil {
			return nil, nil, err
		}
		c.terminal, c.input = master, stream.NewInput(master, true)
		return []*os.File{slave, slave, slave}, []source{{master, terminal}}, setSize(master, r.GetPty().GetSize())
	}
	stdin, err := c.openInput(r.Stdin == nil || r.GetStdin())
	if err != nil {
		return nil, nil, err
	}
	theirs = append(theirs, stdin)
	for _, channel := range []channel{stdout, stderr} {
		r, w, err := os.Pipe()
		if err != nil {
			return theirs, sources, err
		}
		theirs = append(theirs, w)
		sources = append(sources, source{r, channel})
	}
	return theirs, sources, nil
}

// openInput returns the process's standard input. Without one that is /dev/null, because some
// programs take any pipe as a sign that they are to read it.
func (c *command) openInput(wanted bool) (*os.File, error) {
	if !wanted {
		return os.Open(os.DevNull)
	}
	theirs, ours, err := os.Pipe()
	if err == nil {
		c.input = stream.NewInput(ours, false)
	}
	return theirs, err
}

func openTerminal() (master, slave *os.File, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, &os.PathError{Op: "open", Path: "/dev/ptmx", Err: err}
	}
	master = os.NewFile(uintptr(fd), "terminal")
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		master.Close()
		return nil, nil, err
	}
	return master, slave, nil
}

func setSize(master *os.File, size *api.Terminal_Size) error {
	return stream.Resize(master, cmp.Or(size.GetCols(), 80), cmp.Or(size.GetRows(), 24))
}

// follow sends the command's events until its end.
func (c *command) follow(ctx context.Context, r *reader, send func(*api.CommandEvent) error) error {
	defer c.output.leave(r)
	start := &api.Event_Start{Pid: c.info.GetPid(), Truncated: r.truncated}
	events := []*api.Event{{Event: &api.Event_Start_{Start: start}}}
	for {
		for _, event := range events {
			if err := send(&api.CommandEvent{Event: event}); err != nil || event.GetEnd() != nil {
				return err
			}
		}
		var err error
		if events, err = c.output.next(ctx, r); err != nil {
			return err
		}
	}
}
