package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// pair connects a UDP socket to an address.
func (w *workload) pair(address string) any {
	w.datagrams = must(net.Dial("udp", address)) //nolint:noctx // Nothing is sent yet.
	return w.paired("")
}

// paired sends a datagram on that socket, and returns the answer.
func (w *workload) paired(string) any {
	answer := make([]byte, 100)
	for {
		if _, err := io.WriteString(w.datagrams, "ping"); err != nil {
			return err
		}
		must(0, w.datagrams.SetReadDeadline(time.Now().Add(5*time.Second)))
		n, err := w.datagrams.Read(answer)
		if !os.IsTimeout(err) {
			return fmt.Sprint(string(answer[:n]), " ", err)
		}
	}
}

// connectOften connects to an address 300 times, and reads the server's first byte each time. It closes
// each connection at once or, with hoard, only in the end.
func connectOften(address string, hoard bool) any {
	for i := range 300 {
		conn, err := net.Dial("tcp", address) //nolint:noctx // The test bounds the wait.
		if err == nil {
			defer conn.Close()
			_, err = conn.Read(make([]byte, 1))
		}
		if err != nil {
			return fmt.Sprintf("connection %d: %v", i, err)
		}
		if !hoard {
			conn.Close()
		}
	}
	return "all have connected"
}
