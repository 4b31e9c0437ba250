package plan

import (
	"crypto/sha256"
	"fmt"
	"regexp"

	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// OnStop is the annotation of a pod that keeps its state: a stop suspends it, and the next pod of
// its name goes on from there. No snapshot keeps this annotation.
const OnStop = AnnotationPrefix + "on-stop"

// Suspend is the only value of OnStop.
const Suspend = "suspend"

// StateName returns the snapshot to which the stop of a kubelet's pod suspends it.
func StateName(podUID string) string { return "pod-" + podUID }

var stateName = regexp.MustCompile(`^pod-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// IsState reports whether a snapshot has a StateName. Only the controller may give such a one to a pod.
func IsState(snapshot string) bool { return stateName.MatchString(snapshot) }

// nameState chooses the snapshot to which a pod with OnStop is suspended.
func (p *Plan) nameState() error {
	switch {
	case !p.Kubelet():
		// Without a cluster, nothing but its name connects a pod with the next.
		p.SuspendTo = fmt.Sprintf("stopped-%.10x", sha256.Sum256([]byte(p.Pod.Name)))
	case !p.OfCluster():
		return Unsupported("%s on a static pod", OnStop)
	default:
		p.SuspendTo = StateName(p.Config.GetMetadata().GetUid())
	}
	return snapshot.CheckName(p.SuspendTo)
}

// GoOnFrom sets the state that a pod with OnStop resumes. That replaces the snapshot of an
// annotation, which is only where the first pod of the name begins. state is empty if there is none.
func (p *Plan) GoOnFrom(state string) error {
	if state == "" {
		return p.checkAttempt()
	}
	p.State = state
	p.Snapshot = state
	p.Resume = true
	return nil
}
