package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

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
)

// A command ends when its first process does. What that has started goes on.
type command struct {
	info   *api.Commands_Command
	tree   *tree
	output output
	// Each of these is nil for a command that has none.
	input    *stream.Input
	terminal *os.File
}

func (c *command) start(o Options, user account, r *api.StartRequest) error {
	if size := proto.Size(r); size > maxProgram {
		return problem.Invalid.Errorf("the command and its environment have %d bytes, but the limit is %d",
			size, maxProgram)
	}
	program := r.GetProcess()
	dir, env := files{o.Home}.resolve(program.GetCwd()), environment(o.Home, user, program.GetEnvs())
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return problem.Invalid.Errorf("the working directory %.200q does not exist", dir)
	}
	path, err := find(program.GetCmd(), dir, env["PATH"])
	if err != nil {
		return err
	}
	theirs, sources, err := c.open(r)
	defer closeAll(theirs)
	attr := &syscall.ProcAttr{Dir: dir, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: c.terminal != nil, Credential: user.credential}}
	for _, key := range slices.Sorted(maps.Keys(env)) {
		attr.Env = append(attr.Env, key+"="+env[key])
	}
	for _, f := range theirs {
		attr.Files = append(attr.Files, f.Fd())
	}
	var child *reaper.Child
	if err == nil {
		child, err = c.tree.start(o.Reaper, append([]string{path}, program.GetArgs()...), attr)
	}
	if err != nil {
		for _, s := range sources {
			s.file.Close()
		}
		c.closePipe()
		return problem.Invalid.Errorf("%w", err)
	}
	c.info = &api.Commands_Command{Config: program, Pid: uint32(child.Pid), Tag: r.Tag}
	go func() {
		c.output.collect(sources, child.Wait)
		c.closePipe()
	}()
	return nil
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

func environment(home string, user account, own map[string]string) map[string]string {
	env := map[string]string{}
	for _, variable := range os.Environ() {
		key, value, _ := strings.Cut(variable, "=")
		env[key] = value
	}
	// Our own HOSTNAME is that of the first sandbox of a lineage.
	env["HOSTNAME"], _ = os.Hostname()
	env["HOME"], env["USER"], env["LOGNAME"] = home, user.name, user.name
	maps.Copy(env, own)
	env["PATH"] = cmp.Or(env["PATH"], defaultPath) + ":" + home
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
		return []*os.File{slave, slave, slave}, []source{{master, terminalData}}, setSize(master, r.GetPty().GetSize())
	}
	stdin, ours, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	if theirs = append(theirs, stdin); r.Stdin == nil || r.GetStdin() {
		c.input = stream.NewInput(ours, false)
	} else {
		ours.Close()
	}
	for _, wrap := range []func([]byte) *api.Event_Data{stdoutData, stderrData} {
		r, w, err := os.Pipe()
		if err != nil {
			return theirs, sources, err
		}
		theirs, sources = append(theirs, w), append(sources, source{r, wrap})
	}
	return theirs, sources, nil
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

func setSize(terminal *os.File, size *api.Terminal_Size) error {
	return stream.Resize(terminal, cmp.Or(size.GetCols(), 80), cmp.Or(size.GetRows(), 24))
}

// follow sends the command's events until its end.
func (c *command) follow(ctx context.Context, r *reader, send func(*api.CommandEvent) error) error {
	defer c.output.leave(r)
	event := &api.Event{Event: &api.Event_Start_{Start: &api.Event_Start{Pid: c.info.GetPid()}}}
	for {
		err := send(&api.CommandEvent{Event: event})
		if err != nil || event.GetEnd() != nil {
			return err
		}
		if event, err = c.output.next(ctx, r); err != nil {
			return err
		}
	}
}
