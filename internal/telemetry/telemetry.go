// Package telemetry carries events from shims to edera-node, which turns them into metrics.
// A shim never retries, so events that happen while edera-node is down are not counted.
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
	// The value of these events is in seconds. Pause is the part of a snapshot for which the pod is frozen.
	Start    = "start"
	Snapshot = "snapshot"
	Pause    = "pause"
	// The value of these events is a count.
	StartFailure = "start-failure"
	Denial       = "denial"
)

// Event is the content of one datagram. Shims keep running through an upgrade, so fields
// may be added but never changed or removed.
type Event struct {
	Name  string  `json:"name"`
	Kind  string  `json:"kind,omitempty"`
	Value float64 `json:"value"`
}

// Socket is the path of the socket on which edera-node receives events.
type Socket string

func (s Socket) address() *net.UnixAddr { return &net.UnixAddr{Net: "unixgram", Name: string(s)} }

// Send sends an event. It drops the event if edera-node does not accept it promptly.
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
		counts[kind]++
		if counts[kind] > 1 {
			// A send is already scheduled for this kind.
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

// Listen creates the socket, replacing any stale one.
func (s Socket) Listen() (*net.UnixConn, error) {
	if err := os.Remove(string(s)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return net.ListenUnixgram("unixgram", s.address())
}

// Receive calls handle for each valid event until ctx ends. It closes conn.
func Receive(ctx context.Context, conn *net.UnixConn, handle func(Event)) error {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	buf := make([]byte, 1024)
	for {
		n, err := conn.Read(buf)
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			return err
		}
		var e Event
		if json.Unmarshal(buf[:n], &e) == nil && e.Value >= 0 {
			handle(e)
		}
	}
}
