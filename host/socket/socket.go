// Package socket creates the sockets on which shims serve, and removes them after their
// shims have died.
//
// The sockets are in containerd's directory, among those of other runtimes, and containerd
// tries only once to clean up after a shim. Each of our sockets therefore has a claim: a
// file that holds the socket's address and is locked for as long as the shim runs.
package socket

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/pkg/shim"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/flock"
)

func claims(c config.Config) string { return filepath.Join(c.StateDir, "shims") }

func claimOf(c config.Config, address string) string {
	return filepath.Join(claims(c), filepath.Base(address))
}

// withLock calls work while no other process can create or remove a socket.
func withLock(c config.Config, work func() error) error {
	if err := os.MkdirAll(claims(c), 0o700); err != nil {
		return err
	}
	busy, err := flock.Exclusive(claims(c))
	if err != nil {
		return err
	}
	defer busy.Close()
	return work()
}

// Listen returns a listening socket and its claim, for a shim to inherit. The
// socket counts as abandoned once no process has the claim open.
func Listen(c config.Config, address string) (socket, claim *os.File, err error) {
	err = withLock(c, func() (err error) {
		if err := os.WriteFile(claimOf(c, address), []byte(address), 0o600); err != nil {
			return err
		}
		claim, err = flock.Try(claimOf(c, address))
		if errors.Is(err, flock.ErrHeld) {
			return errors.New("another shim is serving on this socket")
		}
		if err != nil {
			return err
		}
		if socket, err = listen(address); err != nil {
			claim.Close()
			return errors.Join(err, os.Remove(claim.Name()))
		}
		return nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("listen on %s: %w", address, err)
	}
	return socket, claim, nil
}

func listen(address string) (*os.File, error) {
	listener, err := shim.NewSocket(address)
	if shim.SocketEaddrinuse(err) && !shim.CanConnect(address) {
		if err = shim.RemoveSocket(address); err == nil {
			listener, err = shim.NewSocket(address)
		}
	}
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

// Remove removes a socket and its claim. It succeeds if they are already gone.
func Remove(c config.Config, address string) error {
	return withLock(c, func() error { return remove(address, claimOf(c, address)) })
}

func remove(address, claim string) error {
	if err := shim.RemoveSocket(address); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(claim)
}

// Collect removes the abandoned sockets.
func Collect(c config.Config) error {
	return withLock(c, func() error {
		entries, err := os.ReadDir(claims(c))
		for _, entry := range entries {
			err = errors.Join(err, collect(filepath.Join(claims(c), entry.Name())))
		}
		return err
	})
}

func collect(path string) error {
	claim, err := flock.Try(path)
	if errors.Is(err, flock.ErrHeld) {
		return nil
	}
	if err != nil {
		return err
	}
	defer claim.Close()
	address, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return remove(string(address), path)
}
