package xen

import (
	"fmt"
	"io"
	"os"

	"github.com/containerd/errdefs"
)

// streamStart is how libxl begins every saved domain. Xen's
// docs/specs/libxl-migration-stream.pandoc describes the format.
const streamStart = "LibxlFmt" +
	"\x00\x00\x00\x02" + // Version 2.
	"\x00\x00\x00\x00" + // No options.
	"\x01\x00\x00\x00\x00\x00\x00\x00" // An empty record that hands the stream over to libxc.

// checkStream fails unless a saved domain begins at the file's offset, which it
// does not move. If libxl meets an error before it has started its helper for
// libxc, it calls a null pointer and takes this process with it.
func checkStream(saved *os.File) error {
	offset, err := saved.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	start, err := io.ReadAll(io.NewSectionReader(saved, offset, int64(len(streamStart))))
	if err != nil {
		return err
	}
	if string(start) != streamStart {
		return fmt.Errorf("the saved memory is damaged: it does not begin as libxl's streams do: %w", errdefs.ErrDataLoss)
	}
	return nil
}
