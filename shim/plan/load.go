package plan

import (
	"fmt"
	"maps"
	"strings"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// A Claim holds what a sandbox gives the standby pod that it takes.
type Claim struct {
	// Name is what the pod goes by from now on: on the node, and in its SPIRE selector.
	Name     string
	Hostname string
	// Labels are added to those that the pod's snapshots keep.
	Labels map[string]string
	Grants []string
	// SuspendTo has the meaning of the annotation.
	SuspendTo string
}

// Claimed returns the plan that a standby pod has once it is claimed.
func (p Plan) Claimed(c Claim) (Plan, error) {
	if !p.Standby {
		return Plan{}, fmt.Errorf("it is not a standby pod, or another sandbox has claimed it: %w",
			errdefs.ErrFailedPrecondition)
	}
	if !oneWord(c.Name) || len(c.Name) > 253 || strings.Contains(c.Name, "/") {
		return Plan{}, fmt.Errorf("%.100q is not the name of a pod: %w", c.Name, errdefs.ErrInvalidArgument)
	}
	if err := checkHostname(c.Hostname); err != nil {
		return Plan{}, err
	}
	if c.SuspendTo != "" {
		if err := snapshot.CheckName(c.SuspendTo); err != nil {
			return Plan{}, err
		}
	}
	grants, err := ParseGrants(strings.Join(c.Grants, ","))
	if err != nil {
		return Plan{}, fmt.Errorf("%w: %w", err, errdefs.ErrInvalidArgument)
	}
	p.Standby = false
	p.StandbyName, p.StandbyHostname = p.Pod.Name, p.Hostname
	p.Pod.Name, p.Hostname = c.Name, c.Hostname
	p.Grants = grants
	p.SuspendTo = c.SuspendTo
	p.Files = maps.Clone(p.Files)
	p.Files["hostname"] = []byte(p.Hostname + "\n")

	p.Config = proto.CloneOf(p.Config)
	p.Config.Metadata.Name = c.Name
	p.Config.Hostname = c.Hostname
	delete(p.Config.GetAnnotations(), Standby)
	labels := map[string]string{}
	maps.Copy(labels, p.Config.GetLabels())
	maps.Copy(labels, c.Labels)
	p.Config.Labels = labels
	return p, nil
}

// Loading returns the plan of the zone that replaces a pod's own when the pod loads a snapshot.
// It makes the checks of FitTo. A new pod takes its restriction and its identity from its
// snapshot, but a pod that exists keeps its own, so it must already have them.
func (p Plan) Loading(m *snapshot.Manifest, name string, resume bool) (Plan, error) {
	saved := m.Pod.Config.Value.GetAnnotations()
	if _, restricted := saved[Capabilities]; restricted && !p.Restricted {
		return Plan{}, fmt.Errorf("it is of a restricted pod, and this pod was started without the annotation %s: %w",
			Capabilities, errdefs.ErrFailedPrecondition)
	}
	if _, identity := saved[Identity]; identity && !p.Identity {
		return Plan{}, fmt.Errorf("it is of a pod with an identity, and this pod was started without the annotation %s: %w",
			Identity, errdefs.ErrFailedPrecondition)
	}
	p.Snapshot, p.Resume = name, resume
	if err := p.FitTo(m); err != nil {
		return Plan{}, err
	}
	return p, nil
}
