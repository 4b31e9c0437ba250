package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/log"
	"google.golang.org/grpc"
)

const (
	// retryPause is the time between two attempts at a part of the daemon that has failed.
	retryPause = 5 * time.Second
	// reminderPause is the time after which the same failure is logged again.
	reminderPause = 5 * time.Minute
)

// persist calls run until it succeeds or ctx ends, and logs its failures. It is for the parts of
// the daemon that containerd does not need, whose failure must not stop images from unpacking.
func persist(ctx context.Context, what string, run func() error) {
	var (
		reported   string
		reportedAt time.Time
	)
	for {
		err := run()
		if err == nil || ctx.Err() != nil {
			return
		}
		if err.Error() != reported || time.Since(reportedAt) >= reminderPause {
			log.G(ctx).WithError(err).Errorf("cannot %s; all else keeps working, and this is tried again every %v", what, retryPause)
			reported = err.Error()
			reportedAt = time.Now()
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return
		}
	}
}

// listenTCP listens on an address of the configuration.
func listenTCP(ctx context.Context, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	log.G(ctx).Infof("serving on %s", address)
	return listener, nil
}

// listenUnix creates a socket that only root can use.
func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := removeStaleSocket(ctx, path); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	log.G(ctx).Infof("serving on %s", path)
	return listener, nil
}

// removeStaleSocket removes the socket of a program that has ended. It refuses to remove
// anything else, because a wrong cri_socket may name a file or containerd's own socket.
func removeStaleSocket(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists, and is not a socket", path)
	}
	if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
		conn.Close()
		return fmt.Errorf("another program serves on %s", path)
	}
	return os.Remove(path)
}

// serve runs a gRPC server. When ctx ends, calls in progress get ten seconds to finish.
func serve(ctx context.Context, server *grpc.Server, listener net.Listener) error {
	defer listener.Close()
	cancelShutdown := context.AfterFunc(ctx, func() {
		force := time.AfterFunc(10*time.Second, server.Stop)
		defer force.Stop()
		server.GracefulStop()
	})
	defer cancelShutdown()
	return server.Serve(listener)
}
