//go:build xen

package xen

// #include "glue.h"
import "C"

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/google/uuid"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

func (l *libxl) Lender(id uuid.UUID) (hypervisor.Lender, error) {
	d, err := l.lookup(id)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *domain) Tell(key, value string) error {
	if _, err := d.current(); err != nil {
		return err
	}
	return d.write(d.key("edera/"+key), value)
}

func (d *domain) Ask(key string) (string, error) {
	if _, err := d.current(); err != nil {
		return "", err
	}
	value, err := d.read(d.key("data/" + key))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return value, err
}

func (d *domain) Lent(first, count uint32) (quantity.Bytes, error) {
	if _, err := d.current(); err != nil {
		return 0, err
	}
	mapped, err := C.edera_count_mapped(d.id, C.uint32_t(first), C.uint32_t(count))
	if mapped < 0 {
		return 0, fmt.Errorf("%s: %w", d.op("read the grant table of"), err)
	}
	return quantity.Bytes(mapped) * hypervisor.PageSize, nil
}
