package zone_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/console"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/zone"
	zt "github.com/edera-shim/edera/shim/zonetest"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const (
	mib = quantity.MiB
	gib = quantity.GiB
)

// tryBoot boots the zone of a pod with some annotations. It is removed when the test ends.
func tryBoot(ctx context.Context, t *testing.T, node *zt.Node, name string, annotations ...string) (*zone.Zone, error) {
	ref := record.PodRef{ContainerdNamespace: "k8s.io", ID: name}
	p, err := plan.FromCRI(node.Config().Zone, plan.Host{}, ref, containerdtest.PodConfig(name, annotations...), "/netns")
	if err != nil {
		return nil, err
	}
	z, err := zone.Boot(ctx, node.ForZone(), p, "/shim.sock")
	if err == nil {
		t.Cleanup(func() {
			node.Faults.Clear()
			assert.Check(t, z.Remove())
		})
	}
	return z, err
}

func boot(t *testing.T, node *zt.Node, name string, annotations ...string) (*zone.Zone, *zt.Guest) {
	t.Helper()
	z := assert.Must(tryBoot(t.Context(), t, node, name, annotations...))(t)
	return z, node.Guest(name)
}

func TestBootAndRemove(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, guest := boot(t, node, "web", "cpu", "2", "virt-backend", "pvh")
		assert.Equal(t, "the domain's name", guest.Domain.Name(), "edera-web")
		assert.Equal(t, "its vCPUs", guest.Domain.Spec.VCPUs, 2)
		assert.Equal(t, "its size", guest.Domain.Memory(), 256*mib)
		assert.Equal(t, "the size that it was told", guest.Resources().GetZoneBytes(), uint64(256*mib))
		assert.Equal(t, "its addresses", guest.Identity().GetNetwork().GetAddresses(), []string{"10.88.0.1/16"})
		assert.Contains(t, "the phases", z.Phases.String(), "domain", "links", "guest")

		records := assert.Must(record.List(node.Config()))(t)
		assert.Equal(t, "the recorded shim", records[0].Shim, "/shim.sock")
		assert.Equal(t, "the recorded address", records[0].Addresses[0].String(), "10.88.0.1")

		assert.Check(t, z.Stop())
		_, cause := z.Ended()
		assert.Equal(t, "the cause of the end", cause, zone.ErrStopped)
		assert.Equal(t, "the domains after Stop", len(node.Xen.Domains()), 0)
		log := assert.Must(console.Read(record.Dir(node.Config(), z.Plan().Pod.UUID())))(t)
		assert.Contains(t, "the console after Stop", log, "is ready")

		assert.Check(t, z.Remove())
		node.WantLeftovers(nil)
	})
}

func TestBootFailsCleanlyAtEachStep(t *testing.T) {
	for name, annotations := range map[string][]string{
		"open":       nil,
		"restricted": {"capabilities", "database", "identity", "spiffe"},
		"static":     {"resource-policy", "static", "virt-backend", "pvh"},
	} {
		t.Run(name, func(t *testing.T) {
			zt.FailEachStep(t, nil, func(t *testing.T, node *zt.Node) zt.Operation {
				node.AddCapability("database", "10.20.0.0/24")
				start := func() error {
					_, err := tryBoot(t.Context(), t, node, "pod", annotations...)
					return err
				}
				return zt.Operation{Run: start, Verify: func(failed bool) {
					assert.Equal(t, "whether a domain exists", len(node.Xen.Domains()) > 0, !failed)
				}}
			})
		})
	}
}

func TestBootTimesOut(t *testing.T) {
	for _, step := range []string{"guest.Boot", "agent.Hello", "link.Attach", "agent.SetupPod", "agent.SetResources"} {
		t.Run(step, func(t *testing.T) {
			zt.Run(t, func(t *testing.T, node *zt.Node) {
				node.Configure(func(c *config.Config) { c.Zone.BootTimeout = 30 * time.Second })
				node.Faults.Stall(step)
				zt.TimesOut(t, 30*time.Second, func() {
					_, err := tryBoot(t.Context(), t, node, "pod")
					assert.Fails(t, err, "zone.boot_timeout of 30s")
				})
				node.WantLeftovers(nil)
			})
		})
	}
}

func TestBootEndsWhenItsCallerGivesUp(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		node.Faults.Stall("agent.Hello")
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		zt.TimesOut(t, 10*time.Second, func() {
			_, err := tryBoot(ctx, t, node, "pod")
			assert.Fails(t, err, "deadline exceeded")
		})
		node.WantLeftovers(nil)
	})
}

func TestPanicDuringBootIsReported(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		node.Faults.Stall("agent.Hello")
		time.AfterFunc(5*time.Second, func() { node.Guest("").Panic("no init found") })
		_, err := tryBoot(t.Context(), t, node, "pod")
		assert.Fails(t, err, "crashed", "Kernel panic - no init found")
		node.WantLeftovers(nil)
	})
}

func TestRefusedZones(t *testing.T) {
	for name, test := range map[string]struct {
		annotations []string
		want        []string
	}{
		"an unknown backend": {[]string{"virt-backend", "kvm"}, []string{"dev.edera/virt-backend", `"kvm"`}},
		"an unknown key":     {[]string{"colour", "blue"}, []string{"dev.edera/colour", "unknown"}},
		"too many CPUs":      {[]string{"cpu", "64"}, []string{"dev.edera/cpu", "64", "has 4"}},
		"an absent kernel":   {[]string{"kernel-variant", "absent"}, []string{`"absent" is not installed`}},
		"too much memory":    {[]string{"initial-memory-request", "64Gi"}, []string{"65536 MiB", "14336 MiB"}},
		"an absent grant":    {[]string{"capabilities", "absent"}, []string{"dev.edera/capabilities", "default/absent"}},
		"an absent snapshot": {[]string{"restore-from", "absent"}, []string{"no snapshot", `"absent"`}},
	} {
		t.Run(name, func(t *testing.T) {
			zt.Run(t, func(t *testing.T, node *zt.Node) {
				// The kubelet tries the same pod again.
				for range 2 {
					_, err := tryBoot(t.Context(), t, node, "pod", test.annotations...)
					assert.Fails(t, err, test.want...)
					node.WantLeftovers(nil)
				}
			})
		})
	}
}

func TestFullStoreRefusesNewZones(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		node.Configure(func(c *config.Config) { c.Store.Reserve = 1024 * quantity.TiB })
		_, err := tryBoot(t.Context(), t, node, "pod")
		assert.Fails(t, err, "is full", "store.reserve")
		assert.Equal(t, "whether that is a lack of resources", errdefs.IsResourceExhausted(err), true)
	})
}

func TestZoneThatEndsByItselfIsTornDown(t *testing.T) {
	for want, end := range map[string]func(*zt.Guest){
		"Kernel panic - on purpose": func(g *zt.Guest) { g.Panic("on purpose") },
		"destroyed from outside":    func(g *zt.Guest) { _ = g.Domain.Destroy() },
	} {
		zt.Run(t, func(t *testing.T, node *zt.Node) {
			neighbour, _ := boot(t, node, "neighbour")
			before := node.Inventory()
			z, guest := boot(t, node, "pod")
			end(guest)
			<-z.Done()
			assert.Fails(t, z.Err(), want)
			assert.Check(t, neighbour.Err())
			// Its record stays until the pod is removed, for "edera logs".
			node.WantLeftovers(append(before, record.Dir(node.Config(), z.Plan().Pod.UUID())))
		})
	}
}

// A domain that cannot be destroyed may still write to its disks, so they and its record must stay.
func TestRemoveCanBeRepeatedAfterAFailure(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, _ := boot(t, node, "pod")
		node.Faults.Fail("xen.Destroy")
		z.Kill(errors.New("killed"))
		<-z.Done()
		node.Faults.Fail("xen.Destroy")
		assert.Fails(t, z.Remove(), "injected")
		assert.Must(os.Stat(z.DiskDir()))(t)
		assert.Equal(t, "the number of records", len(assert.Must(record.List(node.Config()))(t)), 1)

		assert.Check(t, z.Remove())
		node.WantLeftovers(nil)
	})
}

func TestCollectorLeavesALiveZone(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, _ := boot(t, node, "pod")
		assert.Check(t, record.Collect(t.Context(), node.Machine, node.Config()))
		synctest.Wait()
		assert.Check(t, z.Err())
	})
}

func layers(t *testing.T, count int) (paths []string) {
	path := filepath.Join(t.TempDir(), "layer")
	assert.Check(t, os.WriteFile(path, []byte("erofs"), 0o600))
	return slices.Repeat([]string{path}, count)
}

func TestImages(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, guest := boot(t, node, "pod")
		first := assert.Must(z.Image(t.Context(), "first", layers(t, 2)))(t)
		assert.Equal(t, "the first image", first, snapshot.Disk{Number: snapshot.FirstImageDisk, Size: 8192, Sector: 512, Image: "first"})
		assert.Equal(t, "the same image again", assert.Must(z.Image(t.Context(), "first", nil))(t), first)
		disk, _ := guest.Domain.Disk(first.Number)
		assert.Equal(t, "whether its disk is read-only", disk.ReadOnly, true)

		_, err := z.Image(t.Context(), "empty", nil)
		assert.Fails(t, err, "no layers")
		_, err = z.Image(t.Context(), "deep", layers(t, 256))
		assert.Fails(t, err, "256 layers")

		for i := 1; i < snapshot.MaxImages; i++ {
			assert.Must(z.Image(t.Context(), string(rune('A'+i)), layers(t, 1)))(t)
		}
		_, err = z.Image(t.Context(), "one too many", layers(t, 1))
		assert.Fails(t, err, "more than 64 images")
	})
}

func TestRevocationAbortsOnlyWhatIsCutOff(t *testing.T) {
	const database, cache = "10.20.0.5:5432", "10.30.0.5:6379"
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		node.AddCapability("database", "10.20.0.0/24")
		node.AddCapability("cache", "10.30.0.0/24")
		z, guest := boot(t, node, "pod", "capabilities", "database")
		assert.Equal(t, "what it can reach", []bool{guest.CanReach(database), guest.CanReach(cache)}, []bool{true, false})

		assert.Check(t, z.Grants.Grant(t.Context(), "cache"))
		guest.Connect(database)
		guest.Connect(cache)
		assert.Check(t, z.Grants.Revoke(t.Context(), "database"))
		assert.Equal(t, "what it can reach", []bool{guest.CanReach(database), guest.CanReach(cache)}, []bool{false, true})
		assert.Equal(t, "its connections", guest.Peers(), []string{cache})
		assert.Equal(t, "its annotation", z.Config().GetAnnotations()[plan.Capabilities], "cache")

		// A guest that does not listen is cut off all the same, and holds up its caller only briefly.
		node.Faults.Stall("agent.ListConnections")
		zt.TimesOut(t, 20*time.Second, func() { assert.Check(t, z.Grants.Revoke(t.Context(), "cache")) })
		assert.Equal(t, "whether it can reach the cache", guest.CanReach(cache), false)
	})
}

func TestChangedCapabilityIsNoticedWithoutAReload(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		node.AddCapability("database", "10.20.0.0/24")
		_, guest := boot(t, node, "pod", "capabilities", "database")
		node.AddCapability("database", "10.21.0.0/24")
		time.Sleep(31 * time.Second)
		reach := []bool{guest.CanReach("10.20.0.1:1"), guest.CanReach("10.21.0.1:1")}
		assert.Equal(t, "whether it can reach the old and the new range", reach, []bool{false, true})
	})
}
