package snapshot

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/quantity"
)

// A snapshot has many children within a short time, and one check of its remainder serves them all.
// An extended attribute of the snapshot's directory notes that check. It is only a cache.
const (
	checkedAttribute = "user.edera.checked.v1"
	// checkLasts is how long a check counts. After that, the disk may have damaged the file.
	checkLasts = 10 * time.Minute
	// timeStep is above the steps in which Linux counts the time of a file's latest change.
	timeStep = 20 * time.Millisecond
)

// Checksum returns the size and the XXH64 of a remainder.
func Checksum(f *os.File) (quantity.Bytes, uint64, error) {
	began := time.Now()
	state, changed := fileState(f)
	hash := xxhash.New()
	n, err := io.CopyBuffer(hash, io.NewSectionReader(f, 0, int64(maxFileSize)), make([]byte, 256<<10))
	// A further write to a file that has only just been written might not change its state.
	if err == nil && began.Sub(changed) > timeStep {
		note := fmt.Appendf(nil, "%s %d %d", state, hash.Sum64(), began.Unix())
		_ = unix.Setxattr(filepath.Dir(f.Name()), checkedAttribute, note, 0) // Without it, the file is read again.
	}
	return quantity.Bytes(n), hash.Sum64(), err
}

// fileState returns a text that changes with each write to a file, and the time of the latest.
func fileState(f *os.File) (state string, changed time.Time) {
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return "unknown", time.Now()
	}
	return fmt.Sprint(st.Dev, st.Ino, st.Size, st.Ctim.Nano()), time.Unix(st.Ctim.Unix())
}

// hadChecksum reports whether a recent check has found that sum in a file, which has not changed since.
func hadChecksum(f *os.File, sum uint64) bool {
	note := make([]byte, 256)
	n, err := unix.Getxattr(filepath.Dir(f.Name()), checkedAttribute, note)
	if err != nil {
		return false
	}
	state, _ := fileState(f)
	at, same := strings.CutPrefix(string(note[:n]), fmt.Sprintf("%s %d ", state, sum))
	seconds, _ := strconv.ParseInt(at, 10, 64)
	return same && time.Since(time.Unix(seconds, 0)).Abs() < checkLasts
}

// CheckRemainder fails if the saved memory has changed.
func (s *Snapshot) CheckRemainder() error {
	f := s.File(MemoryFile)
	if hadChecksum(f, s.Zone.RemainderXXH64) {
		return nil
	}
	_, sum, err := Checksum(f)
	if err == nil && sum != s.Zone.RemainderXXH64 {
		err = damaged("its memory does not match its checksum")
	}
	return err
}
