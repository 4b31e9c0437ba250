package plan

import (
	"testing"
	"testing/fstest"
)

func TestPodGetsTheServersBehindResolved(t *testing.T) {
	const upstream = "nameserver 192.0.2.1\n"
	for node, want := range map[string]string{
		"# a stub\nnameserver 127.0.0.53\noptions edns0\n": upstream,
		"# nameserver 127.0.0.53\nnameserver 192.0.2.2\n":  "# nameserver 127.0.0.53\nnameserver 192.0.2.2\n",
	} {
		root := fstest.MapFS{"etc/resolv.conf": {Data: []byte(node)}, "run/systemd/resolve/resolv.conf": {Data: []byte(upstream)}}
		if h, err := readHost("node", root); string(h.ResolvConf) != want || err != nil {
			t.Errorf("for %q got %q, %v", node, h.ResolvConf, err)
		}
	}
}
