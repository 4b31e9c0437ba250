package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// AnnotationPrefix begins the key of each of our annotations.
const AnnotationPrefix = "dev.edera/"

// The annotations that name a snapshot.
const (
	RestoreFrom = AnnotationPrefix + "restore-from"
	ResumeFrom  = AnnotationPrefix + "resume-from"
)

// The annotations that give a pod authority.
const (
	Capabilities = AnnotationPrefix + "capabilities"
	Identity     = AnnotationPrefix + "identity"

	spiffe = "spiffe"
)

func (z *Plan) annotate(annotations map[string]string) error {
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if name, ours := strings.CutPrefix(key, AnnotationPrefix); ours {
			if err := z.set(name, annotations[key]); err != nil {
				errs = append(errs, fmt.Errorf("annotation %.100q: %w", key, err))
			}
		}
	}
	if len(errs) > 0 {
		return fmt.Errorf("%w: %w", errors.Join(errs[:min(len(errs), 10)]...), errdefs.ErrInvalidArgument)
	}
	return nil
}

func (z *Plan) set(name, value string) (err error) {
	switch name {
	case "virt-backend":
		z.Mode, err = hypervisor.ParseMode(value)
		z.ExactMode = true
	case "kernel-variant":
		z.Kernel, err = config.ParseKernel(value)
		z.ExactKernel = true
	case "cpu":
		z.VCPUs, err = quantity.ParseCPUs(value)
		z.ExactVCPUs = true
	case "initial-memory-request":
		z.Memory, err = config.ParseZoneMemory(value)
		z.ExactMemory = true
	case "resource-policy":
		if z.Policy = Policy(value); z.Policy != Dynamic && z.Policy != Static {
			err = fmt.Errorf("%.40q is neither %s nor %s", value, Dynamic, Static)
		}
	case "restore-from", "resume-from":
		if err = snapshot.CheckName(value); z.Snapshot != "" {
			err = errors.New("a pod cannot have both restore-from and resume-from")
		}
		z.Snapshot, z.Resume = value, name == "resume-from"
	case "capabilities":
		z.Grants, err = ParseGrants(value)
		z.Restricted = true
	case "identity":
		if z.Identity = value == spiffe; !z.Identity {
			err = fmt.Errorf("%.40q is not %s", value, spiffe)
		}
	default:
		err = errors.New("unknown; this release has virt-backend, kernel-variant, cpu, initial-memory-request, resource-policy, " +
			"restore-from, resume-from, capabilities and identity")
	}
	return err
}
