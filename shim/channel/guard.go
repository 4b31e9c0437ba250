package channel

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const (
	// headerSize is the size of a ttrpc message's header, which begins with the length of the body.
	headerSize = 10
	// maxAnswer is well below ttrpc's limit, since a decoded message can be many times its size.
	maxAnswer = 2 * agent.MaxChunk
)

var errFlood = errors.New("the zone sends more than it was asked for")

// A guard ends a connection on which the zone stalls or sends too much. It is needed because ttrpc
// ignores contexts when it writes, and reads whatever arrives.
type guard struct {
	net.Conn
	// asked counts the messages that the zone may still send.
	asked atomic.Int64

	// header is the part of the current message's header that Read has not yet returned. left is
	// the number of bytes of its body that remain.
	header []byte
	left   int
}

func (g *guard) Write(p []byte) (int, error) {
	if err := g.SetWriteDeadline(time.Now().Add(callTimeout)); err != nil {
		return 0, errors.Join(err, g.Close())
	}
	g.asked.Add(1) // A request takes at least one write.
	return g.Conn.Write(p)
}

func (g *guard) Read(p []byte) (int, error) {
	if len(g.header)+g.left == 0 {
		header := make([]byte, headerSize)
		if _, err := io.ReadFull(g.Conn, header); err != nil {
			return 0, err
		}
		size := binary.BigEndian.Uint32(header)
		if size > maxAnswer || g.asked.Add(-1) < 0 {
			return 0, errFlood
		}
		g.header = header
		g.left = int(size)
	}
	if n := copy(p, g.header); n > 0 {
		g.header = g.header[n:]
		return n, nil
	}
	n, err := g.Conn.Read(p[:min(len(p), g.left)])
	g.left -= n
	return n, err
}
