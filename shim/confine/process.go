package confine

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/blocking"
	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/undo"
)

const (
	// FirstUser begins the range of the helpers' users and groups, which systemd leaves unassigned.
	// A helper's number within it follows from its role and from the process id of its shim.
	FirstUser = 0x7e00_0000
	maxRoles  = 4

	// maxComplaint is how much is kept of what a helper prints before it dies.
	maxComplaint = 1 << 10
	// oomScore makes a helper go before dom0's daemons do. It starts again by itself.
	oomScore = "500"
)

// IsHelper reports whether a user id is that of a helper.
func IsHelper(uid uint32) bool {
	const maxPid = 1 << 22
	return uid >= FirstUser && uid < FirstUser+maxPid*maxRoles
}

// Helper describes one pod's helper.
type Helper struct {
	Role    Role
	Sockets []Socket
	// Network is the network namespace to run in. If it is nil, the helper gets an empty one.
	Network *os.File
	// AsUserZero keeps the user id 0, but nothing else of root. It may be nil.
	AsUserZero func() bool
}

// Process is a helper that has been started.
type Process struct {
	// Control leads to the helper, which may be hostile.
	Control *net.UnixConn

	process *os.Process
	output  *os.File
}

// Start starts the helper. The caller must call Stop.
func (h Helper) Start() (_ *Process, err error) {
	// theirs closes the shim's copies of what the helper gets.
	var theirs, ours undo.Stack
	defer func() { err = errors.Join(err, theirs.Run()) }()
	defer ours.RunIf(&err)

	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	theirs.Push(func() error { return unix.Close(pair[1]) })
	p := &Process{}
	if p.Control, err = unixConn(os.NewFile(uintptr(pair[0]), "control")); err != nil {
		return nil, err
	}
	ours.Push(p.Control.Close)
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p.output = output
	ours.Push(output.Close)
	theirs.Push(input.Close)
	program, err := openProgram()
	if err != nil {
		return nil, err
	}
	theirs.Push(program.Close)

	// Even its standard input is that pipe, which it cannot read. It has no /dev/null.
	files := []uintptr{input.Fd(), input.Fd(), input.Fd(), programFD: program.Fd(), controlFD: uintptr(pair[1])}
	for _, socket := range h.Sockets {
		fd, err := duplicate(socket)
		if err != nil {
			return nil, err
		}
		theirs.Push(func() error { return unix.Close(fd) })
		files = append(files, uintptr(fd))
	}
	pid, err := h.spawn(files)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", h.Role.Name, err)
	}
	p.process, _ = os.FindProcess(pid) // It never fails on Linux.
	// It has inherited the shim's score. If it has died already, Stop says why.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte(oomScore), 0)
	return p, nil
}

// duplicate returns a new descriptor for a socket. Unlike File and Fd, it leaves the socket non-blocking.
func duplicate(socket Socket) (fd int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	closed := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(closed, err)
}

// spawn confines a thread, and starts the helper from it.
func (h Helper) spawn(files []uintptr) (pid int, err error) {
	id := FirstUser + uint32(os.Getpid())*maxRoles + h.Role.Number
	attributes := &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWPID | unix.CLONE_NEWIPC,
		Chroot:      jail,
		Credential:  &syscall.Credential{Uid: id, Gid: id},
		AmbientCaps: h.Role.Capabilities,
		Setsid:      true,
	}
	if h.AsUserZero != nil && h.AsUserZero() {
		attributes.Credential.Uid = 0
	}
	var namespaces []*os.File
	if h.Network != nil {
		namespaces = append(namespaces, h.Network)
	} else {
		attributes.Cloneflags |= unix.CLONE_NEWNET
	}
	environment, paths := h.Role.inherited()
	err = nsenter.Do(func() error {
		if err := enterEmptyRoot(paths); err != nil {
			return err
		}
		if err := dropPrivileges(h.Role.Capabilities); err != nil {
			return err
		}
		if h.Role.Blocking {
			if err := blocking.Relax(); err != nil {
				return err
			}
		}
		argv := []string{h.Role.Name, strconv.Itoa(len(h.Sockets))}
		pid, err = syscall.ForkExec(fmt.Sprint("/proc/self/fd/", programFD), argv, &syscall.ProcAttr{
			Dir: "/", Env: environment, Files: files, Sys: attributes,
		})
		return err
	}, namespaces...)
	return pid, err
}

// inherited returns the role's variables, and all paths that it may read.
func (r Role) inherited() (environment, paths []string) {
	paths = slices.Clone(r.Paths)
	for _, name := range r.Variables {
		if value := os.Getenv(name); value != "" {
			environment = append(environment, name+"="+value)
			paths = append(paths, filepath.SplitList(value)...)
		}
	}
	return environment, paths
}

// Kill ends the helper, and all that it has started, at once.
func (p *Process) Kill() {
	_ = p.process.Kill() // It may have ended by itself.
}

// Stop kills the helper and waits for it. It returns what the helper has complained of, if anything.
func (p *Process) Stop() error {
	p.Kill()
	_, err := p.process.Wait()
	p.Control.Close()
	defer p.output.Close()
	if text, _ := io.ReadAll(io.LimitReader(p.output, maxComplaint)); len(text) > 0 {
		return errors.Join(err, errors.New(printable.Line(string(text), maxComplaint)))
	}
	return err
}
