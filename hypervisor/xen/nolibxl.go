//go:build !xen || !cgo

package xen

import (
	"errors"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/hypervisor"
)

// Check always fails, because this build cannot reach Xen. Its error also says whether the
// machine lacks Xen.
func Check() error {
	build := fmt.Errorf("this program was built without libxl: "+
		"\"make node\" builds it with libxl into bin/root/usr/bin: %w", errdefs.ErrFailedPrecondition)
	return errors.Join(build, detect())
}

// Open fails as Check does.
func Open() (hypervisor.Hypervisor, error) { return nil, Check() }

// PrepareDom0 fails as Check does.
func PrepareDom0() error { return Check() }
