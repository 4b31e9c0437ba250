package gateway

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/edera-shim/edera/node/nodeapi"
)

func TestAnOverviewHasWhatIsSharedAndWhatTheKeyUses(t *testing.T) {
	timed(t, "", func(r timedRig) {
		_, path := r.create(`{"name": "parent"}`)
		r.expect(201, "", "POST "+path+"/fork", `{"snapshot": {"name": "kept"}}`)
		r.expect(204, "", "POST "+path+"/pause", "")
		type shares struct{ Memory, Disk *nodeapi.Share }
		o := decoded[struct {
			Key                  keyView
			Sandboxes, Snapshots []shares
		}](r.rig, r.expect(200, `"namespace":"team"`, "GET /overview?disk=true", ""))
		r.equal("the key", o.Key, keyView{"key", 1, 100, 2 << 20, 1 << 30, 100, 4 << 20})
		var got []string
		for _, s := range slices.Concat(o.Sandboxes, o.Snapshots) {
			got = append(got, fmt.Sprint(s.Memory, s.Disk))
		}
		slices.Sort(got)
		r.equal("the shares", strings.Join(got, ", "), "&{67108864 201326592} <nil>, <nil> &{16777216 50331648}, <nil> &{16777216 50331648}")

		r.timed.unreachable.Store(true)
		r.after(keepPods+1, "absent", "gone")
		r.equal("whether memory is known without the node", strings.Contains(r.expect(200, "parent", "GET /overview", "").text, "privateBytes"), false)
	})
}

func TestADenialNamesWhatCouldBeGranted(t *testing.T) {
	r := newRig(t)
	s, path := r.create("")
	for target, want := range map[string]string{
		"api.github.test": "[github]", "api.github.test:443": "[github]", "GET https://api.github.test/a": "[github]",
		"a.index.test": "[]", "a.absent.test": "[]", "*.github.test": "[]", "[::1]:80": "[]",
		"api.github.test at 10.0.0.1": "[]", "GET https://other.test/.github.test": "[]", "<b>\x1b": "[]",
	} {
		r.world.Locked(func() { r.world.Pods[s.SandboxID+"-0"].Denials = []nodeapi.Denial{{Target: target}} })
		denials := decoded[[]denialView](r, r.expect(200, "", "GET "+path+"/denials", ""))
		r.equal("what could be granted for "+target, fmt.Sprint(denials[0].Grantable), want)
	}
}

func TestListeningPorts(t *testing.T) {
	r := newRig(t)
	_, path := r.create("")
	r.expect(200, fmt.Sprintf(`{"port":%d,"public":false}`, r.site()), "GET "+path+"/ports", "")
	r.expect(204, "", "POST "+path+"/pause", "")
	r.expect(200, "[]", "GET "+path+"/ports", "")

	random := rand.New(rand.NewPCG(1, 1))
	table := "  sl  local_address rem_address   st\n"
	var want []uint16
	for i := range 200 {
		port, state := uint16(1+random.IntN(40000)), 9+random.IntN(2)
		table += fmt.Sprintf("%4d: 0100007F:%04X 00000000:0050 %02X 0:0\n", i, port, state)
		if state == 10 {
			want = append(want, port)
		}
	}
	r.equal("the ports of a table", fmt.Sprint(parseListening(table+"1: 0:C34F 0:0 0A\n2: 0:0 0:0 0A\n3: 0:5")), fmt.Sprint(want))
}

func FuzzWhatASandboxReports(f *testing.F) {
	f.Add("0: 0100007F:1F40 00000000:0000 0A")
	f.Add("GET https://host:1/")
	f.Fuzz(func(t *testing.T, text string) {
		if slices.Contains(parseListening(text), 0) || strings.Contains(hostOfTarget(text), "*") {
			t.Errorf("%q gives a port of 0, or a host with a wildcard", text)
		}
	})
}
