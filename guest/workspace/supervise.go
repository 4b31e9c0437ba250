package workspace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/guest/reaper"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// maxPipe is the largest size that Linux lets an ordinary process give a pipe.
const maxPipe = 1 << 20

// A source is our end of one of a command's streams.
type source struct {
	file    *os.File
	channel channel
}

// supervise collects a command's output and enforces its timeout, until its end. It does not wait for
// the ends of the sources, which a process in the background may put off for ever.
func (c *command) supervise(child *reaper.Child, sources []source, timeout time.Duration) {
	var pumps sync.WaitGroup
	for _, s := range sources {
		pumps.Go(func() { c.pump(s) })
	}
	var timedOut atomic.Bool
	timer := time.AfterFunc(timeout, func() {
		timedOut.Store(true)
		_ = c.tree.signal(syscall.SIGKILL) // It may have just ended.
	})
	status := child.Wait()
	timer.Stop()
	close(c.exited)

	pumped := make(chan struct{})
	go func() {
		pumps.Wait()
		close(pumped)
	}()
	awaitStragglers(c.tree, c.user, pumped)
	for _, s := range sources {
		_ = s.file.SetReadDeadline(time.Now()) // It is open, and can be polled.
	}
	<-pumped
	end := c.describeEnd(status, timedOut.Load())
	c.log.noteEnd(c.info.GetPid(), end)
	c.output.finish(end)
	c.closePipe()
	for _, s := range sources {
		go c.logRest(s)
	}
}

func (c *command) describeEnd(status uint32, timerFired bool) *api.Event_End {
	end := &api.Event_End{
		ExitCode: int32(status),
		Exited:   true,
		Status:   fmt.Sprint("exit status ", status),
		TimedOut: timerFired && status == 128+uint32(syscall.SIGKILL),
	}
	if c.tree.dir != "" {
		end.OomKilled = cgroup.Counter(filepath.Join(c.tree.dir, "memory.events"), "oom_kill") > 0
	}
	if end.TimedOut {
		end.Status += " (killed at its timeout)"
	} else if end.OomKilled {
		end.Status += " (a process ran out of memory)"
	}
	if status != 0 {
		end.Error = &end.Status
	}
	return end
}

// pump reads until the deadline, and then what is there by now.
func (c *command) pump(s source) {
	buffer := make([]byte, segmentSize-recordHead)
	take := func(n int) {
		c.log.noteOutput(c.info.GetPid(), s.channel, buffer[:n])
		c.output.add(s.channel, buffer[:n])
	}
	for {
		n, err := s.file.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return
		}
		take(n)
	}
	raw, _ := s.file.SyscallConn() // Fails only for nil.
	_ = raw.Control(func(fd uintptr) {
		for total := 0; total < maxPipe; {
			n, err := unix.Read(int(fd), buffer)
			if n > 0 {
				total += n
				take(n)
			} else if !errors.Is(err, unix.EINTR) {
				return
			}
		}
	})
}

// logRest takes what processes in the background write after the command's end. They must neither
// block on their output, nor die of it.
func (c *command) logRest(s source) {
	defer s.file.Close()
	_ = s.file.SetReadDeadline(time.Time{})
	buffer := make([]byte, 4<<10)
	for {
		n, err := s.file.Read(buffer)
		if err != nil {
			return
		}
		c.log.noteOutput(c.info.GetPid(), s.channel, buffer[:n])
	}
}
