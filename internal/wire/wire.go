// Package wire sends protocol buffers over a stream. Each message is preceded by its length.
package wire

import (
	"encoding/binary"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"
)

const headerSize = 4

// Write sends a message with a single call of w.Write.
func Write(w io.Writer, m proto.Message) error {
	data, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, headerSize), m)
	if err != nil {
		return err
	}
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
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}
