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
	// SuspendTo makes a stop signal suspend the pod. No snapshot keeps this annotation.
	SuspendTo = AnnotationPrefix + "suspend-to"
)

// Standby is the annotation of a pod that waits, frozen, for a sandbox to claim it.
const Standby = AnnotationPrefix + "standby"

// The annotations that give a pod authority.
const (
	Capabilities = AnnotationPrefix + "capabilities"
	Identity     = AnnotationPrefix + "identity"

	spiffe = "spiffe"
)

// annotate applies the pod's annotations to the plan. The error lists up to ten invalid ones.
func (p *Plan) annotate(annotations map[string]string) error {
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if name, ours := strings.CutPrefix(key, AnnotationPrefix); ours {
			if err := p.set(name, annotations[key]); err != nil {
				errs = append(errs, fmt.Errorf("annotation %.100q: %w", key, err))
			}
		}
	}
	if p.Standby && (p.Snapshot != "" || p.SuspendTo != "" || len(p.Grants) > 0) {
		errs = append(errs, fmt.Errorf("annotation %q: a standby pod gets its snapshots and capabilities "+
			"from the sandbox that claims it", Standby))
	}
	if p.OnStop && (p.Standby || p.SuspendTo != "") {
		errs = append(errs, fmt.Errorf("annotation %q: it cannot be combined with standby or suspend-to", OnStop))
	}
	if len(errs) > 0 {
		return fmt.Errorf("%w: %w", errors.Join(errs[:min(len(errs), 10)]...), errdefs.ErrInvalidArgument)
	}
	return nil
}

func (p *Plan) set(name, value string) (err error) {
	switch name {
	case "virt-backend":
		p.Mode, err = hypervisor.ParseMode(value)
		p.ExactMode = true
	case "kernel-variant":
		p.Kernel, err = config.ParseKernel(value)
		p.ExactKernel = true
	case "cpu":
		p.VCPUs, err = quantity.ParseCPUs(value)
		p.ExactVCPUs = true
	case "initial-memory-request":
		p.Memory, err = config.ParseZoneMemory(value)
		p.ExactMemory = true
	case "memory-request":
		p.MemoryRequest, err = quantity.ParseBytes(value)
	case "resource-policy":
		p.Policy = Policy(value)
		if p.Policy != Dynamic && p.Policy != Static {
			err = fmt.Errorf("%.40q is neither %s nor %s", value, Dynamic, Static)
		}
	case "restore-from", "resume-from":
		err = snapshot.CheckName(value)
		if p.Snapshot != "" {
			err = errors.New("a pod cannot have both restore-from and resume-from")
		}
		if IsState(value) {
			err = errors.New("that is the state of a stopped pod, which only the next pod of its name and owner gets")
		}
		p.Snapshot = value
		p.Resume = name == "resume-from"
	case "suspend-to":
		p.SuspendTo = value
		err = snapshot.CheckName(value)
	case "on-stop":
		p.OnStop = value == Suspend
		if !p.OnStop {
			err = fmt.Errorf("%.40q is not %s", value, Suspend)
		}
	case "standby":
		p.Standby = value == "true"
		p.Restricted = true
		if !p.Standby {
			err = fmt.Errorf("%.40q is not true", value)
		}
	case "capabilities":
		p.Grants, err = ParseGrants(value)
		p.Restricted = true
	case "identity":
		p.Identity = value == spiffe
		if !p.Identity {
			err = fmt.Errorf("%.40q is not %s", value, spiffe)
		}
	default:
		err = errors.New("unknown; this release has virt-backend, kernel-variant, cpu, initial-memory-request, " +
			"memory-request, resource-policy, restore-from, resume-from, suspend-to, on-stop, standby, " +
			"capabilities and identity")
	}
	return err
}
