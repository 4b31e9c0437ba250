package gateway

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

const (
	metadataHeader = "X-Metadata-"
	maxParts       = 1000
)

// clientFor acts as the user that a request for a file names.
func (v *visit) clientFor(r *http.Request) workspace.Client {
	client := v.workspace
	client.User = cmp.Or(r.URL.Query().Get("username"), client.User)
	return client
}

func (v *visit) download(w http.ResponseWriter, r *http.Request) error {
	// No browser is to run what a sandbox has written, as if it were the gateway's.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	begun := false
	err := workspace.Stream(r.Context(), v.clientFor(r), wire.Download, &wire.PathRequest{Path: r.URL.Query().Get("path")}, func(chunk *wire.Chunk) error {
		begun = true
		_, err := w.Write(chunk.GetData())
		return err
	})
	if err != nil && begun {
		panic(http.ErrAbortHandler) // So that a part cannot pass for the whole.
	}
	return err
}

type fileView struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// upload takes one file as it is, or several as a form.
func (v *visit) upload(w http.ResponseWriter, r *http.Request) error {
	body, err := v.decoded(w, r)
	if err != nil {
		return err
	}
	metadata, written := map[string]string{}, []fileView{}
	for name := range r.Header {
		if key, ok := strings.CutPrefix(name, metadataHeader); ok {
			metadata[strings.ToLower(key)] = r.Header.Get(name)
		}
	}
	write := func(path string, contents io.Reader) error {
		if path = cmp.Or(r.URL.Query().Get("path"), path); path == "" || len(written) == maxParts {
			return problem.Invalid.Errorf("each file needs a path, and a request may have %d", maxParts)
		}
		entry, err := workspace.Upload(r.Context(), v.clientFor(r), &wire.UploadRequest{Path: path, Metadata: metadata}, contents)
		written = append(written, fileView{entry.GetName(), entry.GetPath(), "file", entry.GetMetadata()})
		return err
	}
	if kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		err = eachFile(multipart.NewReader(body, parameters["boundary"]), write)
	} else {
		err = write("", body)
	}
	if err == nil {
		writeJSON(w, http.StatusOK, written)
	}
	return err
}

func (v *visit) decoded(w http.ResponseWriter, r *http.Request) (io.Reader, error) {
	if r.ContentLength > v.maxUpload() {
		return nil, &http.MaxBytesError{Limit: v.maxUpload()}
	}
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		plain, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, problem.Invalid.Errorf("the request's body: %w", err)
		}
		return http.MaxBytesReader(w, plain, v.maxUpload()), nil
	default:
		return nil, problem.Invalid.Errorf("the encoding %.20q is not gzip", encoding)
	}
}

func eachFile(form *multipart.Reader, write func(path string, contents io.Reader) error) error {
	for {
		part, err := form.NextPart()
		// A form that breaks off gives an error that only wraps EOF.
		if err == io.EOF {
			return nil
		} else if err != nil {
			return problem.Invalid.Errorf("the request's form: %w", err)
		}
		// FileName would drop the directories.
		if _, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")); part.FormName() == "file" {
			if err := write(parameters["filename"], part); errors.Is(err, io.ErrUnexpectedEOF) {
				return problem.Invalid.Errorf("the request's form: %w", err)
			} else if err != nil {
				return err
			}
		}
	}
}
