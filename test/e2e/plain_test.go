package e2e

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// plainGuest is what xl alone makes of the zones' kernel. It has no devices, and its init holds a heap.
type plainGuest struct{ dir string }

func newPlainGuest(b *testing.B, sizeMiB int64, heap int) plainGuest {
	kernel, g := probeKernel(b), plainGuest{storeDir + "/plain"}
	check(b, os.Mkdir(g.dir, 0o700))
	b.Cleanup(func() {
		_, _ = tryHost("xl", "destroy", "plain") // It may be gone.
		os.RemoveAll(g.dir)
	})
	config := fmt.Sprintf("name='plain'\nmemory=%d\ntsc_mode='native'\ncpus='1-2'\nkernel='%s/vmlinux'\nramdisk='%[2]s/initramfs'\n"+
		"cmdline='%s -- hold %d'\n", sizeMiB, kernel, nodeConfig(b).Zone.Cmdline("sysctl.vm.overcommit_memory=1"), heap)
	check(b, os.WriteFile(g.dir+"/config", []byte(config), 0o600))
	return g
}

// create returns once the guest has filled its heap, and said so.
func (g plainGuest) create(b *testing.B) {
	host(b, "xl", "create", "-e", g.dir+"/config")
	tty := host(b, "xenstore-read", "/local/domain/"+host(b, "xl", "domid", "plain")+"/console/tty")
	console := must(os.OpenFile(tty, os.O_RDONLY|syscall.O_NOCTTY, 0))(b)
	defer console.Close()
	check(b, console.SetReadDeadline(time.Now().Add(patience)))
	for lines := bufio.NewScanner(console); !strings.Contains(lines.Text(), "holding"); {
		if !lines.Scan() {
			b.Fatalf("the guest has not filled its heap: %v", lines.Err())
		}
	}
}

func (g plainGuest) save(b *testing.B)    { host(b, "xl", "save", "plain", g.dir+"/saved") }
func (g plainGuest) restore(b *testing.B) { host(b, "xl", "restore", "-e", g.dir+"/saved") }
func (plainGuest) destroy(b *testing.B)   { host(b, "xl", "destroy", "plain") }
