// Package native opens the hypervisor that this machine runs on. It is the only
// package that names an implementation.
package native

import (
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/hypervisor/xen"
)

// Release is the version of Xen that this build works with.
const Release = xen.Release

// Check fails, saying why, unless Open could work. It is much cheaper than Open.
func Check() error { return xen.Check() }

// Open connects to the hypervisor. The caller closes the result.
func Open() (hypervisor.Hypervisor, error) { return xen.Open() }

// PrepareDom0 makes dom0 outweigh every zone in the hypervisor's scheduler, and ready to limit their disks.
func PrepareDom0() error { return xen.PrepareDom0() }
