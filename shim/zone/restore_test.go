package zone_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/keeper"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
	zt "github.com/edera-shim/edera/shim/zonetest"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// saveParent stores the snapshot "saved" of a pod that is gone afterwards.
func saveParent(t *testing.T, node *zt.Node, annotations ...string) {
	t.Helper()
	parent := containerdtest.Start(t, node).RunPod("parent", annotations...)
	parent.Start("app")
	parent.Guest.Remember("counter", "7")
	assert.Check(t, parent.Guest.WriteFile("/note", "saved"))
	assert.Must(parent.Client.Snapshot(t.Context(), "saved"))(t)
	parent.Remove()
}

func wantSavedState(t *testing.T, guest *zt.Guest) {
	t.Helper()
	assert.Equal(t, "the counter in memory", guest.Recall("counter"), "7")
	assert.Equal(t, "the file on disk", assert.Must(guest.ReadFile("/note"))(t), "saved")
}

func TestRestoreGivesTheSavedStateANewIdentity(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		saveParent(t, node, "cpu", "2")
		z, first := boot(t, node, "first", "restore-from", "saved")
		wantSavedState(t, first)
		assert.Equal(t, "its vCPUs", first.Domain.Spec.VCPUs, 2)
		assert.Equal(t, "its size", first.Domain.Memory(), zt.WorkingSize)
		assert.Equal(t, "its restores", z.Restores(), 1)
		assert.Contains(t, "its file of restores", string(first.Identity().GetFiles()[plan.RestoredFile]), `"restores":1`, "saved")
		assert.Equal(t, "whether its container runs before its start", first.Process("app").Running(), false)

		assert.Check(t, first.WriteFile("/note", "changed"))
		_, second := boot(t, node, "second", "restore-from", "saved")
		wantSavedState(t, second)
		if slices.Equal(first.Identity().GetEntropy(), second.Identity().GetEntropy()) {
			t.Error("two children have the same entropy")
		}
	})
}

// A restored kernel has run its users' code, so it must never see an open link.
func TestRestoredZoneRunsOnlyOnceItIsRestricted(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		node.AddCapability("database", "10.20.0.0/24")
		saveParent(t, node, "capabilities", "database")
		var order []string
		for _, step := range node.Faults.Trace(func() { boot(t, node, "child", "restore-from", "saved") }) {
			if slices.Contains([]string{"link.Restrict", "link.SetPolicy", "link.Attach", "xen.Run"}, step.Name) {
				order = append(order, step.Name)
			}
		}
		assert.Equal(t, "the order", order, []string{"link.Restrict", "link.SetPolicy", "link.Attach", "xen.Run"})
		assert.Equal(t, "whether it has its parent's grant", node.Guest("child").CanReach("10.20.0.1:80"), false)
	})
}

func TestRestoreFailsCleanlyAtEachStep(t *testing.T) {
	// A child whose keeper fails reads the same memory from its own disk.
	keeperSteps := []string{
		"disk.Attach", "xen.Host", "xen.Lookup", "xen.Create", "xen.ConnectDevices", "xen.AwaitDisk",
		"xen.Tell", "xen.Ask", "xen.Info", "xen.Run",
	}
	for mode, tolerated := range map[string][]string{"pv": nil, "pvh": keeperSteps} {
		t.Run(mode, func(t *testing.T) {
			zt.FailEachStep(t, tolerated, func(t *testing.T, node *zt.Node) zt.Operation {
				saveParent(t, node, "virt-backend", mode, "capabilities", "", "identity", "spiffe")
				restore := func() error {
					_, err := tryBoot(t.Context(), t, node, "child", "restore-from", "saved")
					return err
				}
				return zt.Operation{Run: restore, Verify: func(failed bool) {
					if !failed {
						wantSavedState(t, node.Guest("child"))
						return
					}
					// The snapshot is still whole.
					again, guest := boot(t, node, "again", "restore-from", "saved")
					wantSavedState(t, guest)
					assert.Check(t, again.Remove())
				}}
			})
		})
	}
}

func TestRestoreTimesOut(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		saveParent(t, node)
		before := node.Inventory()
		node.Configure(func(c *config.Config) { c.Zone.BootTimeout = 30 * time.Second })
		node.Faults.Stall("agent.Restore")
		zt.TimesOut(t, 30*time.Second, func() {
			_, err := tryBoot(t.Context(), t, node, "child", "restore-from", "saved")
			assert.Fails(t, err, "zone.boot_timeout")
		})
		node.WantLeftovers(before)
	})
}

func TestRefusedRestores(t *testing.T) {
	edit := func(file, old, replacement string) func(*testing.T, string) {
		return func(t *testing.T, dir string) {
			path := filepath.Join(dir, file)
			text := string(assert.Must(os.ReadFile(path))(t))
			assert.Contains(t, file, text, old)
			assert.Check(t, os.WriteFile(path, []byte(strings.Replace(text, old, replacement, 1)), 0o600))
		}
	}
	const manifest = "manifest.json"
	for name, test := range map[string]struct {
		annotations []string
		damage      func(t *testing.T, dir string)
		want        string
	}{
		"another backend":  {annotations: []string{"virt-backend", "pvh"}, want: "virt-backend is pvh"},
		"other vCPUs":      {annotations: []string{"cpu", "3"}, want: "cpu is 3"},
		"a new identity":   {annotations: []string{"identity", "spiffe"}, want: "dev.edera/identity"},
		"a later format":   {damage: edit(manifest, `"version": 1`, `"version": 99`), want: "format version 99"},
		"another CPU":      {damage: edit(manifest, `"cpuFeatures": [`, `"cpuFeatures": ["quantum",`), want: "quantum"},
		"a bad manifest":   {damage: edit(manifest, `"vcpus": 1`, `"vcpus": 0`), want: "damaged"},
		"changed memory":   {damage: edit(snapshot.MemoryFile, `"counter":"7"`, `"counter":"8"`), want: "checksum"},
		"truncated memory": {damage: edit(snapshot.MemoryFile, `"counter":"7"`, ``), want: "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			zt.Run(t, func(t *testing.T, node *zt.Node) {
				saveParent(t, node)
				if test.damage != nil {
					test.damage(t, node.Snapshots.Path("snapshots", "default", "saved"))
				}
				before := node.Inventory()
				_, err := tryBoot(t.Context(), t, node, "child", append(test.annotations, "restore-from", "saved")...)
				assert.Fails(t, err, "saved", test.want)
				node.WantLeftovers(before)
			})
		})
	}
}

func keepers(node *zt.Node) (count int) {
	for _, d := range node.Xen.Domains() {
		if filepath.Base(d.Spec.Initramfs) == keeper.Initramfs {
			count++
		}
	}
	return count
}

func TestChildrenShareOneKeeperUntilTheLastEnds(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		saveParent(t, node, "virt-backend", string(hypervisor.PVH))
		first, firstGuest := boot(t, node, "first", "restore-from", "saved")
		second, secondGuest := boot(t, node, "second", "restore-from", "saved")
		assert.Equal(t, "whether both share frames", firstGuest.SharesFrames() && secondGuest.SharesFrames(), true)
		assert.Equal(t, "the number of keepers", keepers(node), 1)

		_, static := boot(t, node, "static", "restore-from", "saved", "resource-policy", "static")
		assert.Equal(t, "whether a static child shares frames", static.SharesFrames(), false)

		assert.Check(t, first.Remove())
		assert.Equal(t, "the keepers of one child", keepers(node), 1)
		assert.Check(t, second.Remove())
		assert.Equal(t, "the keepers of no child", keepers(node), 0)
	})
}

func TestChildStartsWithoutAKeeperThatDoesNotFit(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		saveParent(t, node, "virt-backend", string(hypervisor.PVH))
		node.Xen.LeaveFree(zt.WorkingSize + 32*mib)
		_, guest := boot(t, node, "child", "restore-from", "saved")
		wantSavedState(t, guest)
		assert.Equal(t, "whether it shares frames", guest.SharesFrames(), false)
	})
}

func TestChildStopsWaitingForAKeeperThatNeverAnswers(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		saveParent(t, node, "virt-backend", string(hypervisor.PVH))
		node.Faults.Fail("xen.Run") // The keeper is the first to be run, and stays paused.
		zt.TimesOut(t, node.Config().Zone.BootTimeout*3/4-time.Second, func() {
			_, guest := boot(t, node, "child", "restore-from", "saved")
			wantSavedState(t, guest)
			assert.Equal(t, "whether it shares frames", guest.SharesFrames(), false)
		})
	})
}
