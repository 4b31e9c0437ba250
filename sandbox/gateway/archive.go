package gateway

import (
	"errors"
	"io"
	"net/http"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// downloadArchive answers with a tar archive of a directory's contents.
func (req *sandboxRequest) downloadArchive(w http.ResponseWriter, r *http.Request) error {
	begun := false
	dir := &wire.PathRequest{Path: r.URL.Query().Get("path")}
	err := workspace.Stream(r.Context(), req.clientFor(r), wire.Archive, dir, func(chunk *wire.Chunk) error {
		if !begun {
			w.Header().Set("Content-Type", "application/x-tar")
			w.Header().Set("X-Content-Type-Options", "nosniff")
		}
		begun = true
		_, err := w.Write(chunk.GetData())
		return err
	})
	if err != nil && begun {
		panic(http.ErrAbortHandler) // The client must not mistake a partial archive for a complete one.
	}
	return err
}

// uploadArchive extracts the request's body, which is a tar archive, into a directory.
func (req *sandboxRequest) uploadArchive(w http.ResponseWriter, r *http.Request) error {
	body, err := req.decoded(w, r)
	if err != nil {
		return err
	}
	request := &wire.ExtractRequest{Path: r.URL.Query().Get("path"), MaxBytes: req.maxUpload()}
	if err := workspace.Extract(r.Context(), req.clientFor(r), request, body); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// clientBody blames the client for a request's body that cannot be read.
type clientBody struct{ io.Reader }

func (b clientBody) Read(into []byte) (int, error) {
	n, err := b.Reader.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		err = problem.Invalid.Errorf("the request's body: %w", err)
	}
	return n, err
}
