package policy

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/assert"
)

func TestSourceGivesThePolicyAndNoOtherSecret(t *testing.T) {
	n := &capability.Namespace{
		Capabilities: map[string]capability.Spec{},
		Secrets:      map[string]map[string][]byte{"s": {"granted": []byte("one"), "other": []byte("two")}},
	}
	for _, name := range []string{"granted", "other"} {
		text := "{apiVersion: " + capability.APIVersion + ", kind: Capability, metadata: {name: c}, spec: {" +
			"egress: [{cidrs: [10.0.0.0/8], ports: [22, 80-90]}, {hosts: ['*.a.test']}], " +
			"http: [{hosts: [b.test], rules: [{methods: [GET], paths: [/v1/**]}], credential: {secretKeyRef: {name: s, key: " + name + "}}}]}}"
		n.Capabilities[name] = assert.Must(capability.Parse([]byte(text), "default"))(t).Capabilities[0].Spec
	}
	p := assert.Must(Compile(n, []string{"granted", "absent"}, []netip.Addr{netip.MustParseAddr("10.0.0.1")}))(t)
	text := assert.Must(json.Marshal(p.Source()))(t)
	if strings.Contains(string(text), "other") {
		t.Errorf("the source has more than was granted: %s", text)
	}
	var source Source
	assert.Check(t, json.Unmarshal(text, &source))
	if again := assert.Must(source.Compile())(t); !reflect.DeepEqual(again, p) {
		t.Errorf("got %+v, want %+v", again, p)
	}
}
