// Package xen implements package hypervisor with libxenlight. It holds the
// only cgo in the project, behind the build tag "xen", which make sets.
package xen

import (
	"fmt"
	"os"
	"strings"

	"github.com/containerd/errdefs"
)

// sysfs is where sysfs is mounted. Tests point it at another directory.
var sysfs = "/sys"

// detect checks that this machine runs the release of Xen that the program was built for.
func detect() error {
	read := func(name string) string {
		text, _ := os.ReadFile(sysfs + "/hypervisor/" + name) // The files do not exist without Xen.
		return strings.TrimSpace(string(text))
	}
	if read("type") != "xen" {
		return fmt.Errorf("this machine does not run Xen: boot it as dom0 of Xen %s, "+
			"or try the runtime with \"make demo\": %w", Release, errdefs.ErrFailedPrecondition)
	}
	if running := read("version/major") + "." + read("version/minor"); running != Release {
		return fmt.Errorf("this machine runs Xen %s, but the runtime was built for Xen %s: %w",
			running, Release, errdefs.ErrFailedPrecondition)
	}
	return nil
}

// Release is the version of Xen whose headers the build uses. The layout of
// libxl's structures changes with each one.
const Release = "4.20"
