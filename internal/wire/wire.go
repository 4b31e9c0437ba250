// Package wire sends protocol buffers over a stream. Each message is preceded by its length.
package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
)

const headerSize = 4

// buffers holds encoded messages while they are sent or parsed. A stream of large ones would
// otherwise spend half of its time on collecting them.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Write sends a message with a single call of w.Write.
func Write(w io.Writer, m proto.Message) error {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	data, err := proto.MarshalOptions{}.MarshalAppend(resize(buffer, headerSize), m)
	if err != nil {
		return err
	}
	*buffer = data
	binary.BigEndian.PutUint32(data, uint32(len(data)-headerSize))
	_, err = w.Write(data)
	return err
}

// Read receives a message of at most limit bytes.
func Read(r io.Reader, m proto.Message, limit uint32) error {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > limit {
		return fmt.Errorf("a message of %d bytes is above the limit of %d", size, limit)
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	data := resize(buffer, int(size))
	if _, err := io.ReadFull(r, data); err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}

func resize(buffer *[]byte, size int) []byte {
	*buffer = slices.Grow((*buffer)[:0], size)[:size]
	return *buffer
}
