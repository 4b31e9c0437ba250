package container

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/stream"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// stdio is our end of a process's streams. Those not in use are nil.
type stdio struct {
	input    *stream.Input
	outputs  [2]*stream.Output // By agent.Stream.
	terminal *os.File
}

// openPipes returns the process's ends, for the caller to close.
func (s *stdio) openPipes(want *agent.Stdio) (theirs [3]*os.File, err error) {
	for i, wanted := range []bool{want.GetStdin(), want.GetStdout(), want.GetStderr()} {
		if !wanted || want.GetTerminal() {
			if theirs[i], err = os.OpenFile(os.DevNull, os.O_RDWR, 0); err != nil {
				return theirs, err
			}
			continue
		}
		r, w, err := os.Pipe()
		if err != nil {
			return theirs, err
		}
		if i == 0 {
			theirs[i], s.input = r, stream.NewInput(w, false)
		} else {
			theirs[i], s.outputs[i-1] = w, stream.NewOutput(r)
		}
	}
	return theirs, nil
}

// listenForTerminal makes the socket to which crun sends a terminal's master.
func listenForTerminal(path string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	socket := os.NewFile(uintptr(fd), path)
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: path}), unix.Listen(fd, 1)); err != nil {
		socket.Close()
		return nil, &os.PathError{Op: "listen on", Path: path, Err: err}
	}
	return socket, nil
}

// receiveTerminal takes the master that crun, which has exited, left in socket.
func (s *stdio) receiveTerminal(socket *os.File) error {
	conn, _, err := unix.Accept4(int(socket.Fd()), unix.SOCK_CLOEXEC)
	if err != nil {
		return fmt.Errorf("accept the terminal: %w", err)
	}
	defer unix.Close(conn)
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(conn, make([]byte, 256), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return fmt.Errorf("receive the terminal: %w", err)
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != 1 {
		return errors.New("crun sent no terminal")
	}
	err = unix.SetNonblock(fds[0], true)
	s.terminal = os.NewFile(uintptr(fds[0]), "terminal")
	s.input = stream.NewInput(s.terminal, true)
	s.outputs[agent.Stream_STREAM_STDOUT] = stream.NewOutput(s.terminal)
	return err
}

func (s *stdio) resize(width, height uint32) error {
	if s.terminal == nil {
		return nil
	}
	return stream.Resize(s.terminal, width, height)
}

// settle returns the offset at which each output stands.
func (s *stdio) settle() (ends [2]uint64) {
	for i, output := range s.outputs {
		if output != nil {
			ends[i] = output.Settle()
		}
	}
	return ends
}

func (s *stdio) reset() {
	if s.input != nil {
		s.input.Reset()
	}
	for _, output := range s.outputs {
		if output != nil {
			output.Reset()
		}
	}
}

func (s *stdio) close() {
	if s.input != nil {
		s.input.Close()
	}
	for _, output := range s.outputs {
		if output != nil {
			output.Close()
		}
	}
}
