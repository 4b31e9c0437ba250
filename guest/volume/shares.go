package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/pod"
	"github.com/edera-shim/edera/guest/reaper"
	"github.com/edera-shim/edera/guest/share"
	"github.com/edera-shim/edera/internal/blocking"
	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/poll"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	api "github.com/edera-shim/edera/proto/share/v1"
)

// ShareName is the argument with which edera-init runs as ServeShares.
const ShareName = "share"

const (
	fuseControlDir = "/sys/fs/fuse/connections"
	drainTimeout   = time.Minute
)

// mountShares mounts the host's files, and returns the file that counts the
// requests in flight. The server is a process of its own, so that edera-init
// never waits for itself.
func mountShares(r *reaper.Reaper) (waiting string, err error) {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer device.Close()
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,default_permissions,allow_other", device.Fd())
	if err := errors.Join(pod.Mount("fusectl", fuseControlDir, "fusectl", 0, ""), pod.Mount("host", agent.SharesDir, "fuse", unix.MS_NODEV, options)); err != nil {
		return "", err
	}
	var server *reaper.Child
	err = nsenter.Do(func() (err error) {
		if err := blocking.Relax(); err != nil {
			return err
		}
		server, err = r.Start([]string{"/init", ShareName}, &syscall.ProcAttr{Files: []uintptr{0, 1, 2, device.Fd()}})
		return err
	})
	if err != nil {
		return "", err
	}
	go func() { log.Fatalf("the server of the host's volumes has exited with status %d", server.Wait()) }()
	var st unix.Stat_t
	err = unix.Stat(agent.SharesDir, &st)
	return fmt.Sprintf("%s/%d/waiting", fuseControlDir, unix.Minor(st.Dev)), err
}

// ServeShares is the process that mountShares starts.
func ServeShares() error {
	const device = 3
	if err := os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0); err != nil {
		return err
	}
	blocking.Allow(api.Lanes)
	dialer := net.Dialer{Timeout: time.Second}
	return share.Serve(device, func() (io.ReadWriteCloser, error) {
		conn, err := dialer.Dial("tcp4", agent.ShareEndpoint.String())
		if err != nil {
			return nil, err
		}
		return blocking.Adopt(conn.(*net.TCPConn))
	})
}

// RetakeLocks must come before a frozen container runs again. If the zone has been restored meanwhile,
// the host no longer has the locks of the container's processes.
func RetakeLocks() error {
	if err := share.Thawing.Announce(agent.SharesDir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // The zone has no shares.
}

// Drain waits until the host has answered all requests of the frozen
// containers. Another host could not tell whether one had been carried out.
func (v *Volumes) Drain(ctx context.Context) error {
	v.mu.Lock()
	waiting := v.waiting
	v.mu.Unlock()
	if waiting == "" {
		return nil
	}
	if err := share.Freezing.Announce(agent.SharesDir); err != nil {
		return err
	}
	return poll.Until(ctx, drainTimeout, "the requests to the host's volumes to end", func() (bool, error) {
		count, err := os.ReadFile(waiting)
		return strings.TrimSpace(string(count)) == "0", err
	})
}
