package xen

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/containerd/errdefs"
)

// Xen's tools trust a saved domain, and ours may come from anywhere. So its records are checked
// first. Xen's docs/specs/libxl-migration-stream.pandoc and libxc-migration-stream.pandoc describe them.

// streamStart is how libxl begins every saved domain. If libxl meets an error within this much, it
// calls a null pointer and takes this process with it.
const streamStart = "LibxlFmt" +
	"\x00\x00\x00\x02" + // Version 2.
	"\x00\x00\x00\x00" + // No options.
	"\x01\x00\x00\x00\x00\x00\x00\x00" // An empty record that hands the stream over to libxc.

// imageStart begins libxc's part: version 3, in little endian. The headers end after imageHeaders bytes.
const (
	imageStart   = "\xff\xff\xff\xff\xff\xff\xff\xffXENF\x00\x00\x00\x03\x00\x00"
	imageHeaders = 40
)

// The types of libxc's records that matter here. Each part of a stream ends with an endRecord.
const (
	endRecord       = 0x00
	pagesRecord     = 0x01
	frameListRecord = 0x03
	verifyRecord    = 0x0d
	checkpoint      = 0x0e
	dirtyListRecord = 0x0f
	cpuidRecord     = 0x11
)

const (
	// maxBatch is the most pages that libxc puts into one record.
	maxBatch = 1024
	// maxRecord is above a full batch, and above the frame list of a guest of a TiB.
	maxRecord = 16 << 20
	// maxLeaves is far more leaves of CPUID than Xen knows.
	maxLeaves = 1024
	// maxOtherRecords allows for four records for each vCPU.
	maxOtherRecords = 1 << 15
	frameMask       = 1<<52 - 1
)

// A savedDomain is what the check of a stream has learnt.
type savedDomain struct {
	// cpuid is what the guest was told of its CPU.
	cpuid []leaf
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the saved memory is damaged: %s: %w", fmt.Sprintf(format, args...), errdefs.ErrDataLoss)
}

// streamChecker reads the headers of a stream's records, and skips the pages.
type streamChecker struct {
	stream *io.SectionReader
	offset int64
	// frames bounds the numbers of the guest's frames.
	frames uint64
	// batches and others count the records so far.
	batches, others uint64
	saved           savedDomain
}

// checkStream fails unless stream holds a whole saved domain that names only frames below the given number.
func checkStream(stream *io.SectionReader, frames uint64) (savedDomain, error) {
	c := &streamChecker{stream: stream, frames: frames}
	start, err := c.read(0, int64(len(streamStart))+imageHeaders)
	if err != nil {
		return savedDomain{}, err
	}
	if !bytes.HasPrefix(start, []byte(streamStart+imageStart)) {
		return savedDomain{}, damaged("it does not begin as libxl's streams do")
	}
	c.offset = int64(len(start))
	if err := c.part(c.libxcRecord); err != nil {
		return savedDomain{}, err
	}
	// A domain without a device emulator has no further record of libxl's.
	err = c.part(func(kind uint32, _, _ int64) error { return damaged("it has libxl's record %#x", kind) })
	return c.saved, err
}

func (c *streamChecker) read(offset, length int64) ([]byte, error) {
	data := make([]byte, length)
	_, err := io.ReadFull(io.NewSectionReader(c.stream, offset, length), data)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, damaged("it is cut short")
	}
	return data, err
}

// part calls check with the place of each record's body, up to the next endRecord.
func (c *streamChecker) part(check func(kind uint32, offset, length int64) error) error {
	const headerSize, alignment = 8, 8
	for {
		header, err := c.read(c.offset, headerSize)
		if err != nil {
			return err
		}
		kind, length := binary.LittleEndian.Uint32(header), int64(binary.LittleEndian.Uint32(header[4:]))
		if length > maxRecord {
			return damaged("it has a record of %d bytes", length)
		}
		body := c.offset + headerSize
		c.offset = body + (length+alignment-1)/alignment*alignment
		if kind == endRecord {
			return nil
		}
		if err := check(kind, body, length); err != nil {
			return err
		}
	}
}

func (c *streamChecker) libxcRecord(kind uint32, offset, length int64) error {
	if kind == pagesRecord {
		return c.pages(offset, length)
	}
	c.others++
	if c.others > maxOtherRecords {
		return damaged("it has more than %d records that hold no pages", maxOtherRecords)
	}
	switch kind {
	case frameListRecord:
		span, err := c.read(offset, 8)
		if err != nil {
			return err
		}
		return c.checkFrame(uint64(binary.LittleEndian.Uint32(span[4:])))
	case cpuidRecord:
		return c.cpuid(offset, length)
	case verifyRecord, checkpoint, dirtyListRecord:
		return damaged("it has the record %#x of a live migration", kind)
	}
	return nil
}

func (c *streamChecker) pages(offset, length int64) error {
	c.batches++
	if c.batches > c.frames/maxBatch+1 {
		return damaged("it lists more than %d frames", c.frames)
	}
	list, err := c.read(offset, min(length, 8+8*maxBatch))
	if err != nil {
		return err
	}
	if len(list) < 8 || int(binary.LittleEndian.Uint32(list)) > len(list)/8-1 {
		return damaged("a record does not hold the pages that it counts")
	}
	for i := range binary.LittleEndian.Uint32(list) {
		if err := c.checkFrame(binary.LittleEndian.Uint64(list[8+8*i:]) & frameMask); err != nil {
			return err
		}
	}
	return nil
}

func (c *streamChecker) checkFrame(frame uint64) error {
	if frame >= c.frames {
		return damaged("it names frame %d, and a domain of its size has at most %d", frame, c.frames)
	}
	return nil
}

func (c *streamChecker) cpuid(offset, length int64) error {
	count := length / int64(binary.Size(leaf{}))
	if count > maxLeaves {
		return damaged("it has %d leaves of CPUID", count)
	}
	text, err := c.read(offset, length)
	if err != nil {
		return err
	}
	c.saved.cpuid = make([]leaf, count)
	_, err = binary.Decode(text, binary.LittleEndian, c.saved.cpuid)
	return err
}
