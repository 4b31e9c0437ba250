package gateway

import (
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"mime"
	"net/http"
	"path"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

func (req *sandboxRequest) download(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	name := r.URL.Query().Get("path")
	file := &remoteFile{from: func(offset int64) *transfer {
		return beginTransfer(ctx, req.clientFor(r), &wire.PathRequest{Path: name, Offset: offset})
	}}
	var err error
	if file.extent, err = file.open(); err != nil {
		return err
	}
	// A browser must not run a sandbox's file as a page of the gateway's origin.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	disposition := mime.FormatMediaType("inline", map[string]string{"filename": path.Base(name)})
	w.Header().Set("Content-Disposition", disposition)
	w.Header().Add("Vary", "Accept-Encoding")
	// A file may change several times within the second that Last-Modified names.
	w.Header().Set("Cache-Control", "no-store")
	switch {
	case wantsGzip(r):
		w.Header().Set("Content-Encoding", "gzip")
		err = compress(w, file)
	case file.extent == nil:
		_, err = io.Copy(w, file)
	default:
		// If a read fails, the client gets less than Content-Length, and so notices.
		http.ServeContent(w, r, "", file.extent.GetModifiedTime().AsTime(), file)
	}
	if err != nil {
		panic(http.ErrAbortHandler) // The client must not mistake a partial file for a complete one.
	}
	return nil
}

// wantsGzip reports whether a client has asked for the whole file in gzip and nothing else, as E2B's
// do on request. One that lists all the encodings that it knows is better served by the file's length.
func wantsGzip(r *http.Request) bool {
	for _, name := range []string{"Range", "If-Range", "If-Modified-Since", "If-None-Match"} {
		if r.Header.Get(name) != "" {
			return false
		}
	}
	return strings.EqualFold(r.Header.Get("Accept-Encoding"), "gzip")
}

func compress(w io.Writer, plain io.Reader) error {
	zipper, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
	if _, err := io.Copy(zipper, plain); err != nil {
		return err
	}
	return zipper.Close()
}

// A transfer is a download from a workspace.
type transfer struct {
	chunks chan *wire.Chunk
	// err is set before chunks is closed.
	err  error
	stop func()
}

func beginTransfer(ctx context.Context, client workspace.Client, request *wire.PathRequest) *transfer {
	ctx, stop := context.WithCancel(ctx)
	t := &transfer{chunks: make(chan *wire.Chunk), stop: stop}
	go func() {
		defer close(t.chunks)
		t.err = workspace.Stream(ctx, client, wire.Download, request, func(chunk *wire.Chunk) error {
			select {
			case t.chunks <- chunk:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	return t
}

// A remoteFile is a sandbox's file, as an io.ReadSeeker. A read that does not follow on from the
// last one starts a new transfer.
type remoteFile struct {
	from func(offset int64) *transfer
	// extent is nil for a file that has no size, and for any file of an old workspace.
	extent   *wire.Chunk_Extent
	position int64

	transfer *transfer
	// data is what is left of the transfer's latest chunk, and offset is its place in the file.
	data   []byte
	offset int64
}

// open starts a transfer at the file's position, and waits for its first chunk.
func (f *remoteFile) open() (*wire.Chunk_Extent, error) {
	if f.transfer != nil {
		f.transfer.stop()
	}
	f.transfer = f.from(f.position)
	f.offset = f.position
	first, ok := <-f.transfer.chunks
	f.data = first.GetData()
	if !ok {
		return nil, f.transfer.err
	}
	return first.GetExtent(), nil
}

func (f *remoteFile) Read(into []byte) (int, error) {
	if f.offset != f.position {
		extent, err := f.open()
		if err != nil {
			return 0, err
		}
		if !proto.Equal(extent, f.extent) {
			return 0, problem.WrongState.Errorf("the file has changed while it was being read")
		}
	}
	for len(f.data) == 0 {
		chunk, ok := <-f.transfer.chunks
		if !ok {
			return 0, cmp.Or(f.transfer.err, io.EOF)
		}
		f.data = chunk.GetData()
	}
	n := copy(into, f.data)
	f.data = f.data[n:]
	f.offset += int64(n)
	f.position = f.offset
	return n, nil
}

func (f *remoteFile) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += f.position
	case io.SeekEnd:
		offset += max(f.extent.GetSize(), 0)
	}
	f.position = offset
	return offset, nil
}
