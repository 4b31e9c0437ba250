package plan

import (
	"io/fs"
	"strings"

	"github.com/edera-shim/edera/internal/quantity"
)

// CRI does not carry all that a pod asks for. This file recovers the rest from what the kubelet
// has done with it.

// KubeletAnnotation is on every pod that a kubelet has made.
const KubeletAnnotation = "kubernetes.io/config.source"

// Kubelet reports whether a kubelet has made the pod.
func (p *Plan) Kubelet() bool {
	_, ok := p.Config.GetAnnotations()[KubeletAnnotation]
	return ok
}

// OfCluster reports whether a kubelet has got the pod from the API server, which is not so for a static pod.
func (p *Plan) OfCluster() bool { return p.Config.GetAnnotations()[KubeletAnnotation] == "api" }

// The kubelet's OOM scores for the containers of guaranteed and best-effort pods.
const (
	guaranteedScore = -997
	bestEffortScore = 1000
)

// scopeOf returns the scope of one of a kubelet's pod's limits. The kubelet writes it to a file of the
// pod's cgroup in dom0 only if it binds the whole pod.
func scopeOf(cgroups fs.FS, parent, file string) Scope {
	if cgroups == nil || parent == "" {
		return Sum
	}
	text, err := fs.ReadFile(cgroups, cgroupFile(parent, file))
	if err != nil || strings.HasPrefix(string(text), "max") {
		return Sum
	}
	return Whole
}

// requestOf returns the memory request of a container of a kubelet's pod. The kubelet lowers a
// container's OOM score from 1000 by one for each whole thousandth of the node's memory that it
// requests, and by at least one. The result is rounded up to such a thousandth.
func (p *Plan) requestOf(score int, limit quantity.Bytes) quantity.Bytes {
	switch parent := p.Config.GetLinux().GetCgroupParent(); {
	case p.KubeletMemory == 0 || score >= bestEffortScore:
		return 0
	case score > guaranteedScore:
		return p.KubeletMemory / 1000 * quantity.Bytes(bestEffortScore+1-max(score, 0))
	case strings.Contains(parent, "burstable") || strings.Contains(parent, "besteffort"):
		return 0 // A pod that is critical to the node has this score whatever it requests.
	}
	return limit
}
