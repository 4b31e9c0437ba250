package record

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/internal/printable"
)

const (
	endingVersion = 1
	// An ending is kept for endingLifetime, unless there are maxEndings newer ones.
	endingLifetime = 7 * 24 * time.Hour
	maxEndings     = 4096
	// maxCause bounds a cause, which may quote the zone.
	maxCause = 1000
)

// ShimKilled is the cause for a zone that has outlived its shim.
const ShimKilled = "its shim was killed"

// An Ending says how a pod has ended. It outlasts the pod's record and a reboot, until
// another pod takes the same name. An empty Ending is noted when the pod starts. If that is
// all there is once the record has gone, the node has gone down under the pod.
type Ending struct {
	Version int `json:"version"`
	// Snapshot is set if the pod was suspended.
	Snapshot string `json:"snapshot,omitempty"`
	// Cause is otherwise a clause about the pod, such as ShimKilled.
	Cause string `json:"cause,omitempty"`
}

// Empty reports whether the ending says nothing.
func (e Ending) Empty() bool { return e.Snapshot == "" && e.Cause == "" }

func endingsDir(c config.Config) string { return filepath.Join(c.RootDir, "endings") }

// endingFile hashes the pod's names, because CRI allows any text in them.
func endingFile(c config.Config, pod PodRef) string {
	id := uuid.NewSHA1(uuid.NameSpaceURL, []byte(pod.Namespace+"\x00"+pod.Name))
	return filepath.Join(endingsDir(c), id.String())
}

// NoteEnding sets the ending of the pod with this namespace and name. It does not wait
// for the disk, so a power cut may lose the note.
func NoteEnding(c config.Config, pod PodRef, e Ending) error {
	e.Version = endingVersion
	e.Cause = printable.Line(e.Cause, maxCause)
	text, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return ledger.Urgently(c, func() error {
		if err := os.MkdirAll(endingsDir(c), 0o700); err != nil {
			return err
		}
		return os.WriteFile(endingFile(c, pod), text, 0o600)
	})
}

// forgetEnding removes what an earlier pod of the same name has left, if there was one.
func forgetEnding(c config.Config, pod PodRef) { _ = os.Remove(endingFile(c, pod)) }

// FindEnding returns the ending of the pod with this namespace and name. A note that
// cannot be read counts as absent.
func FindEnding(c config.Config, pod PodRef) (Ending, bool) {
	var e Ending
	text, err := os.ReadFile(endingFile(c, pod))
	if err != nil || json.Unmarshal(text, &e) != nil || e.Version != endingVersion {
		return Ending{}, false
	}
	return e, true
}

// noteKilledShim explains the end of a zone that has no shim, unless the zone had ended
// before or the pod has an ending already.
func noteKilledShim(c config.Config, id uuid.UUID) error {
	r, err := read(c, id)
	if err != nil || r.Ended(c) {
		return ignoreAbsent(err)
	}
	if ending, _ := FindEnding(c, r.PodRef); !ending.Empty() {
		return nil
	}
	return NoteEnding(c, r.PodRef, Ending{Cause: ShimKilled})
}

// collectEndings deletes the endings that are too old or too many.
func collectEndings(c config.Config) error {
	entries, err := os.ReadDir(endingsDir(c))
	if err != nil {
		return ignoreAbsent(err)
	}
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for newer, file := range files {
		if newer >= maxEndings || time.Since(file.ModTime()) > endingLifetime {
			err = errors.Join(err, ignoreAbsent(os.Remove(filepath.Join(endingsDir(c), file.Name()))))
		}
	}
	return err
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
