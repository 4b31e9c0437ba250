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

// clientFor returns a workspace client that acts as the user whom the request's query names.
func (req *sandboxRequest) clientFor(r *http.Request) workspace.Client {
	client := req.workspace
	client.User = cmp.Or(r.URL.Query().Get("username"), client.User)
	return client
}

type fileView struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// upload writes the request's body as one file, or the parts of a form as several.
func (req *sandboxRequest) upload(w http.ResponseWriter, r *http.Request) error {
	body, err := req.decoded(w, r)
	if err != nil {
		return err
	}
	metadata := map[string]string{}
	written := []fileView{}
	for name := range r.Header {
		if key, ok := strings.CutPrefix(name, metadataHeader); ok {
			metadata[strings.ToLower(key)] = r.Header.Get(name)
		}
	}
	write := func(path string, contents io.Reader) error {
		path = cmp.Or(r.URL.Query().Get("path"), path)
		if path == "" || len(written) == maxParts {
			return problem.Invalid.Errorf("each file needs a path, and a request may have at most %d files", maxParts)
		}
		file := &wire.UploadRequest{Path: path, Metadata: metadata}
		entry, err := workspace.Upload(r.Context(), req.clientFor(r), file, contents)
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

func (req *sandboxRequest) decoded(w http.ResponseWriter, r *http.Request) (io.Reader, error) {
	if r.ContentLength > req.maxUpload() {
		return nil, &http.MaxBytesError{Limit: req.maxUpload()}
	}
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return clientBody{r.Body}, nil
	case "gzip":
		plain, err := req.gunzip(w, r.Body)
		return clientBody{plain}, err
	default:
		return nil, problem.Invalid.Errorf("the encoding %.20q is not gzip", encoding)
	}
}

// gunzip uncompresses a request's body, up to the key's limit on uploads.
func (t *tenant) gunzip(w http.ResponseWriter, body io.Reader) (io.Reader, error) {
	plain, err := gzip.NewReader(body)
	if err != nil {
		return nil, problem.Invalid.Errorf("the request's body: %w", err)
	}
	return http.MaxBytesReader(w, plain, t.maxUpload()), nil
}

func eachFile(form *multipart.Reader, write func(path string, contents io.Reader) error) error {
	for {
		part, err := form.NextPart()
		// Only a bare EOF is the end of the form. A truncated form gives an error that wraps EOF.
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return problem.Invalid.Errorf("the request's form: %w", err)
		}
		// The header is parsed here because part.FileName would drop the directories.
		_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if part.FormName() == "file" {
			if err := write(parameters["filename"], part); errors.Is(err, io.ErrUnexpectedEOF) {
				return problem.Invalid.Errorf("the request's form: %w", err)
			} else if err != nil {
				return err
			}
		}
	}
}
