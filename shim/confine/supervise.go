package confine

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/containerd/log"
	"golang.org/x/sys/unix"
)

// restartPause bounds how often a zone can have a helper started by making it crash.
const restartPause = time.Second

// Supervise starts the helper whenever something waits on one of its sockets and it does not run.
// It calls attend for each process, and stops that process when attend returns. attend must return
// once the process has been killed. Supervise returns when ctx ends.
func (h Helper) Supervise(ctx context.Context, attend func(*Process)) {
	for ctx.Err() == nil {
		err := h.awaitDemand(ctx)
		if err == nil {
			err = h.runOnce(ctx, attend)
		}
		if err != nil && ctx.Err() == nil {
			log.G(ctx).WithError(err).Errorf("%s has failed, and starts again when it is needed", h.Role.Name)
		}
		select {
		case <-time.After(restartPause):
		case <-ctx.Done():
		}
	}
}

func (h Helper) runOnce(ctx context.Context, attend func(*Process)) error {
	p, err := h.Start()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, p.Kill)()
	attend(p)
	return p.Stop()
}

// awaitDemand waits until one of the sockets has a connection or a packet. It takes neither.
func (h Helper) awaitDemand(ctx context.Context) error {
	var waiters sync.WaitGroup
	defer waiters.Wait()
	ctx, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	demand := errors.New("a socket is readable")
	for _, socket := range h.Sockets {
		waiters.Go(func() {
			err := awaitReadable(ctx, socket)
			if err == nil {
				err = demand
			}
			finish(err)
		})
	}
	<-ctx.Done()
	if cause := context.Cause(ctx); !errors.Is(cause, demand) {
		return cause
	}
	return nil
}

func awaitReadable(ctx context.Context, socket Socket) error {
	// A listener cannot be waited for without accepting, but a file can.
	fd, err := duplicate(socket)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready != 0 // After an error, the helper is started and finds out.
	})
}
