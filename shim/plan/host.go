package plan

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
)

// Host is what a pod inherits from its node.
type Host struct {
	Hostname          string
	Hosts, ResolvConf []byte
}

// resolvedStub matches the address of systemd-resolved's stub. That is a loopback address, so a
// zone cannot reach the node's resolver through it.
var resolvedStub = regexp.MustCompile(`(?m)^nameserver\s+127\.0\.0\.53\s*$`)

// ReadHost reads this node's hostname, hosts file and DNS configuration.
func ReadHost() (Host, error) {
	name, err := os.Hostname()
	if err != nil {
		return Host{}, err
	}
	return readHost(name, os.DirFS("/"))
}

func readHost(name string, root fs.FS) (_ Host, err error) {
	read := func(path string) []byte {
		text, failure := fs.ReadFile(root, path)
		if !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
		return text
	}
	h := Host{Hostname: name, Hosts: read("etc/hosts"), ResolvConf: read("etc/resolv.conf")}
	if resolvedStub.Match(h.ResolvConf) {
		if upstream := read("run/systemd/resolve/resolv.conf"); upstream != nil {
			h.ResolvConf = upstream
		}
	}
	return h, err
}
