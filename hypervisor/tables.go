package hypervisor

import "github.com/edera-shim/edera/internal/quantity"

// Xen keeps tables for each domain. They come out of its free memory, beside the domain's own.
const (
	// bytesPerGrant covers a grant reference's shared entry, its status and Xen's active entry.
	bytesPerGrant = 64
	// bytesPerMapping is an entry of the maptrack table.
	bytesPerMapping = 16
)

// PagingPool is the memory that Xen needs for the page tables of a PVH guest of the given size.
// A guest that outgrows its pool stops growing without an error.
func PagingPool(memory quantity.Bytes, vcpus int) quantity.Bytes {
	return (quantity.Bytes(vcpus+1)*quantity.MiB + memory/200).RoundUp(quantity.MiB)
}

// PagingPool is the pool with which the domain is created.
func (s Spec) PagingPool() quantity.Bytes {
	if s.Mode != PVH {
		return 0
	}
	return PagingPool(max(s.Memory+s.Borrowed, s.Peak), s.VCPUs)
}

// Tables is what Xen takes for the domain until it runs. That includes the grant references that
// a Lender creates for it.
func (s Spec) Tables() quantity.Bytes {
	return s.PagingPool() + s.Borrowed/PageSize*bytesPerGrant + s.LaterTables()
}

// LaterTables is the part of Tables that Xen takes only as the domain borrows memory.
func (s Spec) LaterTables() quantity.Bytes { return s.Borrowed / PageSize * bytesPerMapping }
