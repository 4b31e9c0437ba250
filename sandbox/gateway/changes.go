package gateway

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

const (
	// These bound a list of changes, and the total length of its paths.
	maxChanges     = 100_000
	maxChangeBytes = 16 << 20
)

type changeView struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
	Type string `json:"type"`
}

var (
	changeKinds = map[wire.Difference_Kind]string{
		wire.Difference_KIND_ADDED:    "added",
		wire.Difference_KIND_MODIFIED: "modified",
		wire.Difference_KIND_DELETED:  "deleted",
	}
	fileTypes = map[wire.FileType]string{
		wire.FileType_FILE_TYPE_FILE:      "file",
		wire.FileType_FILE_TYPE_DIRECTORY: "dir",
		wire.FileType_FILE_TYPE_SYMLINK:   "symlink",
	}
)

func (req *sandboxRequest) serveChanges(w http.ResponseWriter, r *http.Request) error {
	req.workspace = req.clientFor(r)
	list, err := req.changes(r.Context(), r.URL.Query().Get("since"), r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, map[string]any{"changes": list})
	return nil
}

// changes lists the files below a path that differ from those of a snapshot, sorted by path. If since
// is empty, that is the snapshot that the sandbox has last come from, or else its own start.
func (req *sandboxRequest) changes(ctx context.Context, since, path string) ([]changeView, error) {
	request := &wire.DiffRequest{Path: path}
	if since != "" {
		snapshot, err := req.findSnapshot(ctx, since)
		if err != nil {
			return nil, err
		}
		request.Since = snapshot.Status.Stored.Name
	}
	list := []changeView{}
	size := 0
	err := workspace.Stream(ctx, req.workspace, wire.Diff, request, func(part *wire.Differences) error {
		size += 64 // This limits the number of empty parts.
		for _, d := range part.GetDifferences() {
			list = append(list, changeView{d.GetPath(), changeKinds[d.GetKind()], fileTypes[d.GetType()]})
			size += len(d.GetPath())
		}
		if len(list) > maxChanges || size > maxChangeBytes {
			return problem.Exhausted.Errorf(
				"there are more than %d changes, or their paths have more than %d bytes: name a directory further down",
				maxChanges, maxChangeBytes)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(list, func(a, b changeView) int { return strings.Compare(a.Path, b.Path) })
	return list, nil
}
