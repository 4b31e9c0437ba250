package controller

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// shortLease makes the controller call each node every four seconds.
const shortLease = "--capability-lease=20s"

func inDefault(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: "default", Name: name}
}

// addCapability creates a capability whose credential is its name and "-token".
func (f fleet) addCapability(name string) {
	f.setToken(name, name+"-token")
	f.check(f.create("Capability", name,
		"http: [{hosts: [a.test], credential: {secretKeyRef: {name: "+name+", key: token}}}]"))
}

func (f fleet) setToken(name, token string) {
	f.apply("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {token: %s, other: unused}}", name, token)
}

func (f fleet) addPod(name, node, annotations string) {
	f.apply(`{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {%s}},
  spec: {runtimeClassName: edera, nodeName: %s, containers: [{name: main, image: image}]}}`, name, annotations, node)
}

// awaitReason waits for a reason of a capability's condition, and returns the message.
func (f fleet) awaitReason(name, reason string) (message string) {
	f.Helper()
	f.eventually("the capability "+name+" to be "+reason, func() bool {
		var c api.Capability
		f.check(f.client.Get(f.Context(), inDefault(name), &c))
		ready := meta.FindStatusCondition(c.Status.Conditions, api.Ready)
		if ready != nil {
			message = ready.Message
		}
		return ready != nil && ready.Reason == reason
	})
	return message
}

// awaitGone fails if a capability goes while one of the nodes has it.
func (f fleet) awaitGone(name string, nodes ...*member) {
	f.Helper()
	f.eventually("the capability "+name+" to go", func() bool {
		return apierrors.IsNotFound(f.client.Get(f.Context(), inDefault(name), &api.Capability{}))
	})
	for _, m := range nodes {
		if m.catalog.Has("default", name) == nil {
			f.Errorf("the capability %s is gone, and %s has it", name, m.name)
		}
	}
}

func (f fleet) awaitGranted(name, grants string) {
	f.Helper()
	f.eventually("the pod "+name+" to be granted "+grants, func() bool {
		var pod corev1.Pod
		f.check(f.client.Get(f.Context(), inDefault(name), &pod))
		granted, ok := pod.Annotations[api.GrantedAnnotation]
		return ok && granted == grants
	})
}

func TestANodeGetsOnlyWhatItsPodsNeed(t *testing.T) {
	f := newFleet(t)
	one, two := f.join("one", api.RuntimeLabel), f.join("two", api.RuntimeLabel)
	selfLabelled := f.join("three", "sandbox.edera.dev/runtime")
	for _, name := range []string{"mail", "web"} {
		f.addCapability(name)
	}
	f.addPod("lured", "three", "dev.edera/capabilities: mail")
	f.addPod("made-up", "two", "dev.edera/capabilities: mail, kubernetes.io/config.mirror: x")
	f.startController(shortLease)

	f.addPod("user", "one", "dev.edera/capabilities: 'web@a.test,unknown'")
	f.awaitGranted("user", "web@a.test,unknown")
	assert.Equal(t, "what the pod's node has", f.holdings(one), []string{"web", "web-token"})
	f.check(one.catalog.Await(t.Context(), "default", "unknown"))

	f.kubectl("annotate", "--overwrite", "pod/user", "dev.edera/capabilities=mail")
	f.awaitGranted("user", "mail")
	assert.Equal(t, "what it has after a change", f.holdings(one), []string{"mail", "mail-token"})
	f.setToken("mail", "rotated")
	f.awaitHoldings(one, "mail", "rotated")
	f.kubectl("delete", "secret/mail")
	f.awaitReason("mail", "GrantsNothing")
	assert.Equal(t, "what it has without the Secret", f.holdings(one), nil)
	f.setToken("mail", "rotated")
	f.awaitHoldings(one, "mail", "rotated")

	// A kubelet that gives its node the address of another cannot replace what that one has.
	address := f.kubectl("get", "node/one", "-o", `jsonpath={.metadata.annotations.sandbox\.edera\.dev/address}`)
	f.awaitCalls(two, 1)
	f.kubectl("annotate", "--overwrite", "node/two", api.AddressAnnotation+"="+address)
	f.addPod("second", "two", "dev.edera/capabilities: web")
	assert.Contains(t, "the message", f.awaitReason("web", "NotOnAllNodes"), `"two" leads to the node "one"`)
	assert.Equal(t, "what the first node has then", f.holdings(one), []string{"mail", "rotated"})
	f.eventually("an event", func() bool { return strings.Contains(f.kubectl("get", "events"), "CapabilitiesNotInForce") })

	f.kubectl("patch", "pod/user", "--subresource=status", "-p", `{"status": {"phase": "Succeeded"}}`)
	f.awaitHoldings(one)
	assert.Equal(t, "what a node with a static pod has", f.holdings(two), nil)
	_, calls := selfLabelled.latest()
	assert.Equal(t, "the calls to a node that has labelled itself", calls, 0)
}

func TestASandboxBringsWhatItsTemplateAllows(t *testing.T) {
	f := newFleet(t)
	one := f.join("one", api.RuntimeLabel)
	for _, name := range []string{"mail", "other", "web"} {
		f.addCapability(name)
	}
	f.check(f.create("SandboxTemplate", "agent", "image: image, standby: 1, capabilities: {default: [web], allowed: [mail]}"))
	stop := f.startController(shortLease)
	bind := func(selector string) (pod string) {
		f.eventually("a pod", func() bool {
			pod = f.kubectl("get", "pods", "-l", selector, "-o", "jsonpath={.items[*].metadata.name}")
			return pod != ""
		})
		const binding = "{apiVersion: v1, kind: Binding, metadata: {name: %s}, target: {name: one}}"
		assert.Must(f.tryKubectl(fmt.Sprintf(binding, pod), "create", "-f", "-"))(t)
		return pod
	}
	bind(api.StandbyLabel)
	f.awaitHoldings(one, "web", "web-token")
	f.check(f.create("Sandbox", "a", "template: agent, capabilities: [mail]"))
	pod := bind(api.SandboxLabel + "=a")
	f.awaitHoldings(one, "mail", "mail-token", "web", "web-token")

	// The engine does not call a node that is not ready, but the node's lease is still renewed.
	stop()
	f.silenceKubelet(one)
	f.kubectl("patch", "sandbox/a", "--subresource=status", "--type=merge", "-p", `{"status": {"phase": "Running"}}`)
	f.kubectl("patch", "sandbox/a", "--type=merge", "-p", `{"spec": {"capabilities": null}}`)
	f.startController(shortLease)
	want := []nodeapi.PodGrants{{Pod: nodeapi.Name{Namespace: "default", Name: pod}, Grants: []string{"mail"}}}
	f.eventually("the revocation", func() bool {
		last, _ := one.latest()
		return reflect.DeepEqual(last.Revoked, want)
	})
}

func TestACapabilityIsNotGoneWhileANodeMayHaveIt(t *testing.T) {
	f := newFleet(t)
	nodes := map[string]*member{}
	for _, name := range []string{"silent", "cut-off", "deleted", "distrusted"} {
		nodes[name] = f.join(name, api.RuntimeLabel)
		f.addCapability(name)
		f.addPod(name, name, "dev.edera/capabilities: "+name)
	}
	f.addCapability("changed")
	f.addCapability("unused")
	f.addPod("second", "cut-off", "dev.edera/capabilities: changed")
	stop := f.startController(shortLease)
	f.awaitGranted("second", "changed")
	for name := range nodes {
		f.awaitGranted(name, name)
	}

	f.silenceKubelet(nodes["silent"])
	f.silenceKubelet(nodes["cut-off"])
	restore := f.cutOff(nodes["cut-off"])
	f.setToken("changed", "rotated")
	assert.Contains(t, "the message", f.awaitReason("changed", "NotOnAllNodes"), "node cut-off")

	// The next controller has never seen the deleted node.
	stop()
	f.kubectl("delete", "node/deleted")
	f.kubectl("label", "node/distrusted", api.RuntimeLabel+"-")
	f.kubectl("delete", "--wait=false", "capability", "silent", "cut-off", "deleted", "distrusted", "unused")
	f.startController(shortLease)
	f.awaitGone("unused")
	f.awaitGone("silent", nodes["silent"])
	away := []string{"cut-off", "deleted", "distrusted"}
	for _, name := range away {
		assert.Contains(t, "the message", f.awaitReason(name, "StillOnNodes"), "node "+name)
	}
	for _, name := range away {
		f.awaitGone(name, nodes[name])
	}
	assert.Equal(t, "what the node that is cut off has", f.holdings(nodes["cut-off"]), nil)
	restore()
	f.awaitHoldings(nodes["cut-off"], "changed", "rotated")
	f.awaitReason("changed", "OnAllNodes")
}

func TestARestartOfTheControllerTakesNothingAway(t *testing.T) {
	f := newFleet(t)
	one, two := f.join("one", api.RuntimeLabel), f.join("two", api.RuntimeLabel)
	f.addCapability("web")
	f.addPod("user", "one", "dev.edera/capabilities: web")
	stop := f.startController()
	f.awaitGranted("user", "web")
	// Both nodes end with the same root, and with each other's JWT keys.
	roots := func() (all [][]byte) {
		for _, m := range []*member{one, two} {
			var last nodeapi.Mirror
			f.eventually("the membership of "+m.name, func() bool {
				last, _ = m.latest()
				return last.Membership != nil && len(last.Membership.JWTKeys) == 2
			})
			root := assert.Must(x509.ParseCertificate(last.Membership.Root))(t)
			f.check(assert.Must(x509.ParseCertificate(last.Membership.Certificate))(t).CheckSignatureFrom(root))
			all = append(all, root.Raw)
		}
		return all
	}
	before := roots()
	assert.Equal(t, "whether the nodes have one root", bytes.Equal(before[0], before[1]), true)

	stop()
	stored := assert.Must(os.Stat(one.catalog.Dir + "/default.json"))(t)
	_, calls := one.latest()
	f.startController()
	f.eventually("the next controller's calls", func() bool {
		_, now := one.latest()
		return now >= calls+2
	})
	assert.Equal(t, "the roots", roots(), before)
	untouched := assert.Must(os.Stat(one.catalog.Dir + "/default.json"))(t).ModTime().Equal(stored.ModTime())
	assert.Equal(t, "whether the node's capabilities are untouched", untouched, true)
}
