package plan

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/capability"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const (
	// MaxGrants is the largest number of capabilities that one pod can be granted.
	MaxGrants = 64
	// WorkloadAPIDir is where containers find the socket of SPIFFE's Workload API.
	WorkloadAPIDir = "/run/spiffe"
)

// ParseGrants parses the value of the Capabilities annotation, which is a comma-separated list. It
// drops empty and repeated names.
func ParseGrants(list string) (names []string, err error) {
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		if name == "" || slices.Contains(names, name) {
			continue
		}
		if _, err := capability.ParseGrant(name); err != nil {
			return nil, err
		}
		names = append(names, name)
		if len(names) > MaxGrants {
			return nil, fmt.Errorf("the list has more than %d capabilities", MaxGrants)
		}
	}
	return names, nil
}

// inherit applies the saved annotations that a restored pod cannot drop: the pod stays restricted,
// and it keeps the Workload API. The saved grants apply only to a resumed pod that has no
// Capabilities annotation of its own.
func (p *Plan) inherit(saved map[string]string) (err error) {
	_, identity := saved[Identity]
	if p.Identity && !identity {
		return fmt.Errorf("%s is set, but the snapshot's containers were started without its socket: %w",
			Identity, errdefs.ErrFailedPrecondition)
	}
	grants, restricted := saved[Capabilities]
	if p.Resume && !p.Restricted {
		p.Grants, err = ParseGrants(grants)
	}
	p.Identity = identity
	p.Restricted = p.Restricted || restricted
	return err
}

// Annotations returns the annotations that a snapshot of the pod keeps. They have its current
// grants and identity. They lack SuspendTo, or a child would overwrite its parent's snapshot, and OnStop.
func (p *Plan) Annotations(grants []string) map[string]string {
	annotations := map[string]string{}
	maps.Copy(annotations, p.Config.GetAnnotations())
	delete(annotations, SuspendTo)
	delete(annotations, OnStop)
	if p.Restricted {
		annotations[Capabilities] = strings.Join(grants, ",")
	}
	if p.Identity {
		annotations[Identity] = spiffe
	}
	return annotations
}

// trustVariables point programs at the pod's root certificates. They are needed by programs that
// ship their own roots: Python's certifi (with pip, requests and httpx), conda's curl and git, and
// Node.js.
var trustVariables = map[string]string{
	"SSL_CERT_FILE":       agent.CABundle,
	"REQUESTS_CA_BUNDLE":  agent.CABundle,
	"CURL_CA_BUNDLE":      agent.CABundle,
	"GIT_SSL_CAINFO":      agent.CABundle,
	"NODE_EXTRA_CA_CERTS": agent.CAFile,
}

// Bundles lists the root certificate files that an environment names in place of the pod's
// defaults.
func Bundles(env []string) (paths []string) {
	for _, variable := range env {
		key, value, _ := strings.Cut(variable, "=")
		if trustVariables[key] != "" && trustVariables[key] != value {
			paths = append(paths, value)
		}
	}
	return paths
}

// Environment adds the pod's variables to the environment of a process. A variable that the process
// already has keeps its value.
func (p *Plan) Environment(env []string) []string {
	defaults := map[string]string{}
	if p.Restricted {
		maps.Copy(defaults, trustVariables)
	}
	if p.Identity {
		defaults["SPIFFE_ENDPOINT_SOCKET"] = "unix://" + path.Join(WorkloadAPIDir, agent.WorkloadAPISocket)
	}
	for _, variable := range env {
		key, _, _ := strings.Cut(variable, "=")
		delete(defaults, key)
	}
	env = slices.Clone(env)
	// CRI goes on giving a claimed pod's processes the host name that it had as a standby pod.
	if i := slices.Index(env, "HOSTNAME="+p.StandbyHostname); i >= 0 && p.StandbyHostname != "" {
		env[i] = "HOSTNAME=" + p.Hostname
	}
	for _, key := range slices.Sorted(maps.Keys(defaults)) {
		env = append(env, key+"="+defaults[key])
	}
	return env
}
