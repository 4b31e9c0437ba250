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
	// MaxGrants bounds the capabilities of a pod.
	MaxGrants = 64
	// WorkloadAPIDir is where containers find the socket of SPIFFE's Workload API.
	WorkloadAPIDir = "/run/spiffe"
)

// ParseGrants reads the value of the annotation Capabilities.
func ParseGrants(list string) (names []string, err error) {
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.TrimSpace(name); name == "" || slices.Contains(names, name) {
			continue
		}
		if _, err := capability.ParseGrant(name); err != nil {
			return nil, err
		}
		if names = append(names, name); len(names) > MaxGrants {
			return nil, fmt.Errorf("it has more than %d capabilities", MaxGrants)
		}
	}
	return names, nil
}

// inherit takes from the annotations of a snapshot what its pods cannot shed.
// Of the grants, only a resumed pod that names none of its own has any.
func (z *Plan) inherit(saved map[string]string) (err error) {
	_, identity := saved[Identity]
	if z.Identity && !identity {
		return fmt.Errorf("%s is set, but the snapshot's containers were started without its socket: %w", Identity, errdefs.ErrFailedPrecondition)
	}
	grants, restricted := saved[Capabilities]
	if z.Resume && !z.Restricted {
		z.Grants, err = ParseGrants(grants)
	}
	z.Identity, z.Restricted = identity, z.Restricted || restricted
	return err
}

// Annotations returns the pod's own, with the authority that it has by now.
func (z *Plan) Annotations(grants []string) map[string]string {
	annotations := map[string]string{}
	maps.Copy(annotations, z.Config.GetAnnotations())
	if z.Restricted {
		annotations[Capabilities] = strings.Join(grants, ",")
	}
	if z.Identity {
		annotations[Identity] = spiffe
	}
	return annotations
}

// trustVariables are for the programs that bring roots of their own: Python's
// certifi with pip, requests and httpx, conda's curl and git, and Node.js.
var trustVariables = map[string]string{
	"SSL_CERT_FILE": agent.CABundle, "REQUESTS_CA_BUNDLE": agent.CABundle, "CURL_CA_BUNDLE": agent.CABundle,
	"GIT_SSL_CAINFO": agent.CABundle, "NODE_EXTRA_CA_CERTS": agent.CAFile,
}

// Bundles lists the files of roots that an environment names.
func Bundles(env []string) (paths []string) {
	for _, variable := range env {
		if key, value, _ := strings.Cut(variable, "="); trustVariables[key] != "" && trustVariables[key] != value {
			paths = append(paths, value)
		}
	}
	return paths
}

// Environment adds the pod's variables to those of a process, whose own count for more.
func (z *Plan) Environment(env []string) []string {
	defaults := map[string]string{}
	if z.Restricted {
		maps.Copy(defaults, trustVariables)
	}
	if z.Identity {
		defaults["SPIFFE_ENDPOINT_SOCKET"] = "unix://" + path.Join(WorkloadAPIDir, agent.WorkloadAPISocket)
	}
	for _, variable := range env {
		key, _, _ := strings.Cut(variable, "=")
		delete(defaults, key)
	}
	env = slices.Clip(env)
	for _, key := range slices.Sorted(maps.Keys(defaults)) {
		env = append(env, key+"="+defaults[key])
	}
	return env
}
