package container

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/internal/nsenter"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const maxBundle = 8 << 20

// otherBundles are those of Fedora, SUSE and Alpine.
var otherBundles = []string{"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// Trust implements agent.AgentService. It writes to the container's own layer,
// where a mount would keep its package manager from replacing the files.
func (m *Manager) Trust(_ context.Context, r *agent.TrustRequest) (*emptypb.Empty, error) {
	return m.with(r.GetHandle(), func(p *process) error {
		return nsenter.Do(func() error {
			// On this thread alone, so that the image's links lead where they do in the container.
			if err := unix.Unshare(unix.CLONE_FS); err != nil {
				return os.NewSyscallError("unshare", err)
			}
			if err := errors.Join(os.Chdir(filepath.Join(p.dir(), agent.RootFS)), unix.Chroot(".")); err != nil {
				return err
			}
			return trust(r)
		})
	})
}

func trust(r *agent.TrustRequest) error {
	certificate, roots := r.GetCertificate(), r.GetRoots()
	for _, path := range slices.Concat(otherBundles, r.GetBundles()) {
		if text, err := extend(path, 0, nil, certificate); err == nil && slices.Contains(otherBundles, path) {
			roots = text
		}
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(agent.CAFile), 0o755), os.MkdirAll(filepath.Dir(agent.CABundle), 0o755)); err != nil {
		return err
	}
	_, own := extend(agent.CAFile, os.O_CREATE, nil, certificate)
	_, all := extend(agent.CABundle, os.O_CREATE, roots, certificate)
	return errors.Join(own, all)
}

// extend adds a certificate to a bundle that lacks it, after first if the
// bundle is empty. It returns what the bundle had.
func extend(path string, flags int, first, certificate []byte) (text []byte, err error) {
	f, err := os.OpenFile(path, flags|os.O_RDWR|os.O_APPEND|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "add a certificate to", Path: path, Err: fs.ErrInvalid}
	}
	if text, err = io.ReadAll(io.LimitReader(f, maxBundle)); err != nil || bytes.Contains(text, certificate) {
		return text, err
	}
	if len(text) > 0 {
		first = nil
	}
	_, err = f.Write(slices.Concat(first, []byte("\n"), certificate))
	return text, err
}
