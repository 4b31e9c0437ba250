package capability

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/poll"
)

const (
	leaseVersion = 1
	leaseFile    = "cluster.lease"
	// arrivalTimeout is how long Await waits.
	arrivalTimeout = 30 * time.Second
)

// A lease says for how long the catalog may use the objects of a cluster. It counts
// from the node's boot, so that no change of the wall clock can prolong it.
type lease struct {
	Version int           `json:"version"`
	Boot    string        `json:"boot"`
	Until   time.Duration `json:"untilNanoseconds"`
	// Absent names the capabilities that the node's pods want, and that the cluster lacks.
	Absent []Name `json:"absent,omitempty"`
}

var bootID = sync.OnceValues(func() (string, error) {
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(text)), err
})

// uptime returns the id of this boot, and how long ago it began.
func uptime() (boot string, since time.Duration, err error) {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		return "", 0, os.NewSyscallError("clock_gettime", err)
	}
	boot, err = bootID()
	return boot, time.Duration(now.Nano()), err
}

func newLease(until time.Time, absent []Name) (lease, error) {
	boot, now, err := uptime()
	return lease{Version: leaseVersion, Boot: boot, Until: now + time.Until(until), Absent: absent}, err
}

func (l lease) runs() bool {
	boot, now, err := uptime()
	return err == nil && l.Version == leaseVersion && l.Boot == boot && now < l.Until
}

// lease returns the catalog's lease, if it has one. One that cannot be read does not run.
func (c Catalog) lease() (l lease, leased bool) {
	text, err := os.ReadFile(filepath.Join(c.Dir, leaseFile))
	if err != nil || json.Unmarshal(text, &l) != nil {
		return lease{}, !errors.Is(err, fs.ErrNotExist)
	}
	return l, true
}

func (c Catalog) writeLease(l lease) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(c.Dir, leaseFile), text)
}

// Lapsed reports whether the catalog has had a lease of a cluster, and that has ended.
func (c Catalog) Lapsed() bool {
	l, leased := c.lease()
	return leased && !l.runs()
}

// Await waits until the catalog has the capability of each grant, or knows that its cluster lacks it.
// A cluster sends a capability only once it has seen the need, so a pod may be ahead of it.
func (c Catalog) Await(ctx context.Context, namespace string, grants ...string) error {
	if len(grants) == 0 {
		return nil
	}
	var awaited string
	err := poll.Until(ctx, arrivalTimeout, "capabilities", func() (_ bool, err error) {
		awaited, err = c.firstUnknown(namespace, grants)
		return awaited == "", err
	})
	if awaited != "" && ctx.Err() == nil {
		return fmt.Errorf("the cluster's controller has not sent the capability %v to this node: %w",
			Name{namespace, awaited}, errdefs.ErrUnavailable)
	}
	return err
}

// firstUnknown returns the name of a capability that is neither there nor known to be absent, or "".
func (c Catalog) firstUnknown(namespace string, grants []string) (string, error) {
	l, _ := c.lease()
	n, err := c.Load(namespace)
	if err != nil {
		return "", err
	}
	for _, text := range grants {
		grant, err := ParseGrant(text)
		if err != nil {
			return "", err
		}
		_, stored := n.Capabilities[grant.Name]
		absent := l.runs() && slices.Contains(l.Absent, Name{namespace, grant.Name})
		if !stored && !absent {
			return grant.Name, nil
		}
	}
	return "", nil
}
