package inprocess

import (
	"os"
	"testing"
	"time"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/node/nodeapi"
)

func TestCommandsKnowASandboxByItsID(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id, _ := a.sandboxWithNote()
		a.call("POST /sandboxes/"+id+"/pause", "", "")
		a.call("POST /sandboxes/"+id+"/connect", `{"timeout": 3600}`, "")
		time.Sleep(time.Minute)

		// The sandbox has another pod by now.
		assert.Equal(t, "its log", n.edera("logs", id), n.edera("logs", a.PodIDs()[0]))
		assert.Fails(t, n.tryEdera("suspend", id), "POST /sandboxes/"+id+"/pause")
		assert.Fails(t, n.tryEdera("logs", id+"x"), id+"x")
	})
}

func TestCommandsKnowASnapshotByItsNamesInTheAPI(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id, _ := a.sandboxWithNote()
		taken := decode[struct{ SnapshotID string }](t, a.call("POST /sandboxes/"+id+"/snapshots", `{"name": "good"}`, ""))

		want := n.edera("snapshot", "inspect", n.snapshots()[0])
		for _, name := range []string{"good", taken.SnapshotID} {
			assert.Equal(t, "the snapshot "+name, n.edera("snapshot", "inspect", name), want)
			assert.Fails(t, n.tryEdera("-n", "other", "snapshot", "inspect", name), "there is no snapshot")
			assert.Fails(t, n.tryEdera("snapshot", "rm", name), "DELETE /templates/")
		}
	})
}

func TestCommandsOfAClustersNodeKnowThoseNamesToo(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id, _ := a.sandboxWithNote()
		a.call("POST /sandboxes/"+id+"/snapshots", `{"name": "good"}`, "")
		time.Sleep(time.Second) // Otherwise no time would pass, and neither snapshot would be the newer.
		taken := decode[struct{ SnapshotID string }](t, a.call("POST /sandboxes/"+id+"/snapshots", `{"name": "good"}`, ""))
		time.Sleep(time.Minute)
		want := n.edera("snapshot", "inspect", n.snapshots()[0])

		// The commands now find no resources, as in a cluster.
		a.stop()
		a.stop = func() {}
		assert.Check(t, os.RemoveAll(n.Node.Config().ResourceDir()))
		n.Node.Configure(func(c *config.Config) { c.NodeAPI.Listen = "127.0.0.1:7443" })
		for _, name := range []string{"good", taken.SnapshotID} {
			assert.Equal(t, "the snapshot "+name, n.edera("snapshot", "inspect", name), want)
			assert.Fails(t, n.tryEdera("-n", "other", "snapshot", "inspect", name), "there is no snapshot")
		}
	})
}

func TestOverviewHasWhatTheNodeMeasures(t *testing.T) {
	type entry struct{ Memory, Disk *nodeapi.Share }
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id, _ := a.sandboxWithNote()
		a.call("POST /sandboxes/"+id+"/snapshots", "{}", "")

		overview := decode[struct{ Sandboxes, Snapshots []entry }](t, a.call("GET /overview?disk=true", "", ""))
		memory, disk := overview.Sandboxes[0].Memory, overview.Snapshots[0].Disk
		assert.Equal(t, "whether the sandbox has memory", memory != nil && memory.Private > 0, true)
		assert.Equal(t, "whether the snapshot takes space", disk != nil && disk.Private+disk.Shared > 0, true)
	})
}
