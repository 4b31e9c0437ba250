package pod_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/rootfs"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// runKubeletPod starts a node's only pod as a kubelet would, and returns it with the file of its disk.
func runKubeletPod(t *testing.T, c *ct.Containerd) (p *ct.Pod, disk string) {
	t.Helper()
	pod := ct.PodConfig("pod")
	pod.Annotations[plan.KubeletAnnotation] = "api"
	p = assert.Must(c.TryPod(t.Context(), pod))(t)
	pattern := filepath.Join(c.Node.Config().StoreDir(), "zones/*", snapshot.DiskFile(snapshot.DataDisk))
	return p, assert.Must(filepath.Glob(pattern))(t)[0]
}

// occupy gives the start of a disk blocks, as a guest's writes would.
func occupy(t *testing.T, disk string, size quantity.Bytes) {
	t.Helper()
	f := assert.Must(os.OpenFile(disk, os.O_WRONLY, 0))(t)
	assert.Check(t, block.Allocate(f, size), f.Close())
}

func TestGuestCannotHideWhatItHasWritten(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		c.Node.Configure(func(c *config.Config) { c.Zone.Disk = 120 * mib })
		p, disk := runKubeletPod(t, c)
		ids := []string{p.Start("small"), p.Start("large")}
		expect := func(what string, wait time.Duration, want ...quantity.Bytes) {
			t.Helper()
			time.Sleep(wait)
			var got []quantity.Bytes
			for _, id := range ids {
				// The fake keeps a container's log in the directory of its root filesystem.
				usage := rootfs.Usage(filepath.Dir(c.LogPath(id)))
				got = append(got, quantity.Bytes(usage.Size).RoundDown(mib))
			}
			assert.Equal(t, what, got, want)
		}
		p.Guest.Process("small").ClaimUsage(1 * mib)
		p.Guest.Process("large").ClaimUsage(2 * mib)
		expect("the honest figures", 15*time.Second, 1*mib, 2*mib)

		occupy(t, disk, block.Overhead(120*mib)+10*mib)
		expect("the figures while files may be going", 30*time.Second, 1*mib, 2*mib)
		expect("the figures of a guest that lies", time.Minute, 1*mib, 9*mib)

		c.Node.Faults.Stall("agent.MeasureDisk")
		occupy(t, disk, block.Overhead(120*mib)+20*mib)
		expect("the figures of a guest that is silent", 3*time.Minute, 1*mib, 19*mib)

		c.Node.Faults.Clear()
		p.Guest.Process("small").ClaimUsage(0)
		p.Guest.Process("large").ClaimUsage(1 << 63)
		expect("the figures of a guest that boasts", 5*time.Minute, 0, 120*mib)
	})
}

func TestDiskHoldsWhatThePodAskedItsKubeletFor(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		data := `{"entries": {"pod": {"ContainerResources": {"app": {"requests": {"ephemeral-storage": "200Mi"}}}}}}`
		root := c.Node.Config().KubeletRoot()
		assert.Check(t, os.Mkdir(root, 0o700),
			os.WriteFile(root+"/allocated_pods_state", fmt.Appendf(nil, `{"data": %s}`, strconv.Quote(data)), 0o600))
		_, disk := runKubeletPod(t, c)
		assert.Equal(t, "the disk's size", quantity.Bytes(assert.Must(os.Stat(disk))(t).Size()), 256*mib)
		assert.Check(t, os.RemoveAll(root))
	})
}
