package guest

import (
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

func TestModuleArguments(t *testing.T) {
	const cmdline = "console=hvc0 xen_blkfront.max_queues=1 xen_netfront.max_queues=2 xen_blkfront.debug\n"
	assert.Equal(t, "blkfront's", moduleArguments(cmdline, "/modules/12-xen-blkfront.ko"), "max_queues=1 debug")
	assert.Equal(t, "ext4's", moduleArguments(cmdline, "/modules/13-ext4.ko"), "")
}
