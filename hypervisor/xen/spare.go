//go:build xen

package xen

import (
	"context"
	"io"

	"github.com/google/uuid"

	"github.com/edera-shim/edera/hypervisor"
)

type spare struct{ *domain }

func (l *libxl) Spare(id uuid.UUID) (hypervisor.Spare, error) {
	d, err := l.lookup(id)
	if err != nil {
		return nil, err
	}
	return spare{d}, nil
}

func (s spare) Console(ctx context.Context) (io.ReadCloser, error) {
	if _, err := s.current(); err != nil {
		return nil, err
	}
	return s.openConsole(ctx)
}

func (s spare) Rename(name string) error {
	if _, err := s.current(); err != nil {
		return err
	}
	return s.setName(name)
}
