// Package telemetry tells edera-node what shims have done, for its metrics. A
// shim never waits for that, so what happens while edera-node is down is not counted.
package telemetry

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"
)

// The names of events.
const (
	// Start and Snapshot have seconds, and so has Pause, the frozen part of a snapshot.
	Start    = "start"
	Snapshot = "snapshot"
	Pause    = "pause"
	// StartFailure and Denial have a count.
	StartFailure = "start-failure"
	Denial       = "denial"
)

// Event is one datagram. Shims outlive upgrades, so fields may only be added.
type Event struct {
	Name  string  `json:"name"`
	Kind  string  `json:"kind,omitempty"`
	Value float64 `json:"value"`
}

// Socket is the path at which edera-node takes events.
type Socket string

func (s Socket) address() *net.UnixAddr { return &net.UnixAddr{Net: "unixgram", Name: string(s)} }

// Send sends an event, or drops it.
func (s Socket) Send(name, kind string, value float64) {
	conn, err := net.DialUnix("unixgram", nil, s.address())
	if err != nil {
		return
	}
	defer conn.Close()
	text, _ := json.Marshal(Event{name, kind, value})
	_ = conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	_, _ = conn.Write(text)
}

// Counter returns a function that counts events of one name, and sends them at
// most once a second for each kind.
func (s Socket) Counter(name string) func(kind string) {
	var mu sync.Mutex
	counts := map[string]float64{}
	return func(kind string) {
		mu.Lock()
		defer mu.Unlock()
		if counts[kind]++; counts[kind] > 1 {
			return
		}
		time.AfterFunc(time.Second, func() {
			mu.Lock()
			count := counts[kind]
			delete(counts, kind)
			mu.Unlock()
			s.Send(name, kind, count)
		})
	}
}

// Listen makes the socket, in place of any that was left.
func (s Socket) Listen() (*net.UnixConn, error) {
	if err := os.Remove(string(s)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return net.ListenUnixgram("unixgram", s.address())
}

// Receive passes on events until ctx ends, and closes conn.
func Receive(ctx context.Context, conn *net.UnixConn, handle func(Event)) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for text := make([]byte, 1024); ; {
		n, err := conn.Read(text)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		if e := (Event{}); json.Unmarshal(text[:n], &e) == nil && e.Value >= 0 {
			handle(e)
		}
	}
}
