package native

import "github.com/edera-shim/edera/hypervisor/xen"

// CollectFiles removes the files that the hypervisor's tools have kept about the zones of an earlier boot.
func CollectFiles() error { return xen.CollectFiles(xen.Open) }
