package snapshottest

import (
	"encoding/binary"
	"slices"

	"github.com/edera-shim/edera/hypervisor"
)

// Remainder lays pages out as libxl's stream does, with that many in each record. Its headers are empty.
func Remainder(pages []byte, batch int) []byte {
	const headers, pagesRecord, pageSize = 64, 1, int(hypervisor.PageSize)
	stream := make([]byte, headers)
	for data := range slices.Chunk(pages, batch*pageSize) {
		count := len(data) / pageSize
		for _, field := range []int{pagesRecord, 8 + 8*count + len(data), count, 0} {
			stream = binary.LittleEndian.AppendUint32(stream, uint32(field))
		}
		stream = append(stream, make([]byte, 8*count)...)
		stream = append(stream, data...)
	}
	return append(stream, make([]byte, 16)...) // The end records of libxc and libxl.
}
