package plan

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/quantity"
)

// Host is what a pod inherits from its node.
type Host struct {
	Hostname          string
	Hosts, ResolvConf []byte
	// KubeletMemory is the memory that a kubelet on this node reports as its capacity.
	KubeletMemory quantity.Bytes
	// Cgroups is dom0's tree of cgroups. It may be nil.
	Cgroups fs.FS
}

// resolvedStub matches the address of systemd-resolved's stub. That is a loopback address, so a
// zone cannot reach the node's resolver through it.
var resolvedStub = regexp.MustCompile(`(?m)^nameserver\s+127\.0\.0\.53\s*$`)

var memTotal = regexp.MustCompile(`(?m)^MemTotal:\s*(\d+) kB`)

// ReadHost reads what a pod inherits from this node.
func ReadHost(c config.Config) (Host, error) {
	name, err := os.Hostname()
	if err != nil {
		return Host{}, err
	}
	h, err := readHost(name, os.DirFS("/"))
	h.Cgroups = os.DirFS(CgroupRoot)
	// A kubelet sees the first file in place of the second if "edera kubelet" has started it.
	for _, path := range []string{filepath.Join(c.KubeletDir(), "meminfo"), "/proc/meminfo"} {
		text, _ := os.ReadFile(path)
		if match := memTotal.FindSubmatch(text); match != nil {
			kib, _ := strconv.ParseUint(string(match[1]), 10, 50) // A longer number is clamped.
			h.KubeletMemory = quantity.Bytes(kib) * quantity.KiB
			break
		}
	}
	return h, err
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
