package e2e

import (
	"math"
	"net"
	"strconv"
	"testing"
	"time"
)

// clockError returns how far the pod's clock is known to be off, and the shortest round trip that
// the measurement has seen.
func (p *pod) clockError(t testing.TB) (off, roundTrip time.Duration) {
	url := "http://" + p.address(t) + "/nanos/"
	roundTrip = math.MaxInt64
	for range 10 {
		before := time.Now()
		read := time.Unix(0, must(strconv.ParseInt(fetch(t, url), 10, 64))(t))
		after := time.Now()
		off = max(off, before.Sub(read), read.Sub(after))
		roundTrip = min(roundTrip, after.Sub(before))
	}
	return off, roundTrip
}

func (p *pod) hasTheTime(t testing.TB, what string) bool {
	off, roundTrip := p.clockError(t)
	t.Logf("the clock of %s is off by at least %v, with a round trip of %v", what, off, roundTrip)
	return off <= 50*time.Millisecond+roundTrip
}

// serveClientAddress answers each datagram with the address that it came from.
func serveClientAddress(t testing.TB) net.Addr {
	socket := must(beforeBridge.ListenPacket(ctx, "udp", nodeAddress+":0"))(t)
	t.Cleanup(func() { socket.Close() })
	go func() {
		for {
			_, client, err := socket.ReadFrom(make([]byte, 100))
			if err != nil {
				return
			}
			_, _ = socket.WriteTo([]byte(client.(*net.UDPAddr).IP.String()), client) // The client asks again.
		}
	}()
	return socket.LocalAddr()
}

// guest/pod tests each kind of socket, and shim/zone the clock's arithmetic.
func TestKeptSocketsAndTime(t *testing.T) {
	long(t)
	leavesNothing(t)
	parent := runPod(t, privilegedPod)
	app := parent.startWorkload(t, privileged)
	app.sh(t, "(while :; do :; done) >/dev/null 2>&1 &")
	contains(t, "the first answer", parent.ask(t, "pair", serveClientAddress(t)), parent.address(t))

	goesOn := func(p *pod, what string) {
		t.Helper()
		equal(t, "whether "+what+" has the time", p.hasTheTime(t, what), true)
		equal(t, "the answer to "+what, p.ask(t, "paired"), p.address(t)+" <nil>")
	}
	goesOn(parent, "a new pod")
	child := one(t, "fork", parent.id)
	goesOn(child, "a child")
	goesOn(parent, "its parent")

	edera(t, "suspend", child.id)
	goesOn(one(t, "resume", child.id), "a resumed child")

	app.sh(t, "date -s @1000000000")
	eventually(t, "the clock to be corrected", func() bool { return parent.hasTheTime(t, "a pod that has changed it") })
}
