package networktest

import (
	"bytes"
	"crypto/rand"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
)

// Capture records the packets that arrive in a PodNetwork's Outside.
type Capture struct {
	network *PodNetwork
	socket  *os.File
	packets [][]byte
}

// Capture starts to record, until the end of the test.
func (p *PodNetwork) Capture(t testing.TB) *Capture {
	t.Helper()
	const allProtocols = unix.ETH_P_ALL << 8 // In network byte order.
	var fd int
	assert.Check(t, p.Outside.Do(func() (err error) {
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, allProtocols)
		return err
	}))
	socket := os.NewFile(uintptr(fd), "capture")
	t.Cleanup(func() { socket.Close() })
	assert.Check(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	assert.Check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20))
	return &Capture{network: p, socket: socket}
}

// Count returns how many packets so far have a text or an IP address anywhere in them.
func (c *Capture) Count(t testing.TB, what string) (count int) {
	t.Helper()
	c.read(t)
	needle := []byte(what)
	if address, err := netip.ParseAddr(what); err == nil {
		needle = address.AsSlice()
	}
	for _, packet := range c.packets {
		if bytes.Contains(packet, needle) {
			count++
		}
	}
	return count
}

// read takes the packets that have arrived so far. It finds their end by sending a marker after them.
func (c *Capture) read(t testing.TB) {
	t.Helper()
	marker := rand.Text()
	c.network.Outside.SendUDP(t, "127.0.0.1", "127.0.0.1:9", marker)
	assert.Check(t, c.socket.SetReadDeadline(time.Now().Add(Patience)))
	for {
		buffer := make([]byte, 2048)
		packet := buffer[:assert.Must(c.socket.Read(buffer))(t)]
		if bytes.Contains(packet, []byte(marker)) {
			return
		}
		c.packets = append(c.packets, packet)
	}
}
