package devnode

import (
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"
)

// slowEcho is an echo server that behaves like a busy QEMU: it has a backlog of one, and accepts slowly.
func slowEcho(t *testing.T) (address string) {
	t.Helper()
	listener := listen(t)
	raw, err := listener.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	var listenErr error
	err = raw.Control(func(fd uintptr) { listenErr = syscall.Listen(int(fd), 1) })
	if err != nil || listenErr != nil {
		t.Fatal(err, listenErr)
	}
	go func() {
		for {
			time.Sleep(5 * time.Millisecond)
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func listen(t *testing.T) *net.TCPListener {
	t.Helper()
	listener, err := listenOnLoopback()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestBurstPassesABacklogOfOne(t *testing.T) {
	front := listen(t)
	go forward(t.Context(), front, slowEcho(t))
	var clients sync.WaitGroup
	for i := range 50 {
		clients.Go(func() {
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", front.Addr().String())
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			fmt.Fprint(conn, "header ")
			fmt.Fprint(conn, i)
			_ = conn.(*net.TCPConn).CloseWrite()
			if got, err := io.ReadAll(conn); string(got) != fmt.Sprint("header ", i) || err != nil {
				t.Errorf("client %d got %q, %v", i, got, err)
			}
		})
	}
	clients.Wait()
}
