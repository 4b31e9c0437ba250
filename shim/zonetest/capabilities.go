package zonetest

import (
	"fmt"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/assert"
)

// AddCapability stores a capability in the namespace "default", which allows all
// traffic to a range of addresses.
func (n *Node) AddCapability(name, cidr string) {
	n.t.Helper()
	const format = `{"apiVersion": "sandbox.edera.dev/v1alpha1", "kind": "Capability",
		"metadata": {"name": %q}, "spec": {"egress": [{"cidrs": [%q]}]}}`
	file := assert.Must(capability.Parse(fmt.Appendf(nil, format, name, cidr), "default"))(n.t)
	assert.Must(capability.Catalog{Dir: n.Config().CapabilityDir()}.Apply(file))(n.t)
}
