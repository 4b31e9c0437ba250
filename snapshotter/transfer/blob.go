package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/snapshotter/block"
)

// Fetch opens a part of a blob, and may be called concurrently. If it cannot do that, it returns
// the whole blob and says so. Nothing that it returns is trusted.
type Fetch func(ctx context.Context, blob ocispec.Descriptor, part block.Extent) (_ io.ReadCloser, whole bool, _ error)

// ErrNoBlob is what a Fetch wraps if a blob cannot be had, however often one asks.
var ErrNoBlob = errors.New("the blob is not available")

// A blobReader reads parts of a blob from front to back, and fetches only what it has not opened yet.
type blobReader struct {
	fetch Fetch
	desc  ocispec.Descriptor

	body io.ReadCloser
	// body has the blob's bytes from offset to limit.
	offset, limit int64
}

// seek makes the next reads return a part of the blob.
func (b *blobReader) seek(ctx context.Context, part block.Extent) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if b.body == nil || part.Offset < b.offset || end(part) > b.limit {
		b.close()
		body, whole, err := b.fetch(ctx, b.desc, part)
		if err != nil {
			return b.failed(err)
		}
		b.body, b.offset, b.limit = body, part.Offset, end(part)
		if whole {
			b.offset, b.limit = 0, b.desc.Size
		}
	}
	if _, err := io.CopyN(io.Discard, b, part.Offset-b.offset); err != nil {
		return b.failed(err)
	}
	return nil
}

func (b *blobReader) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	b.offset += int64(n)
	return n, err
}

// readStart fills data with the first bytes of the blob.
func (b *blobReader) readStart(ctx context.Context, data []byte) error {
	if err := b.seek(ctx, block.Extent{Length: int64(len(data))}); err != nil {
		return err
	}
	if _, err := io.ReadFull(b, data); err != nil {
		return b.failed(err)
	}
	return nil
}

func (b *blobReader) failed(err error) error {
	return fmt.Errorf("read blob %s: %w", b.desc.Digest, err)
}

func (b *blobReader) close() {
	if b.body != nil {
		b.body.Close()
		b.body = nil
	}
}

// readAll returns a whole blob, and checks its digest.
func (f Fetch) readAll(ctx context.Context, desc ocispec.Descriptor, limit int64) ([]byte, error) {
	if desc.Size < 1 || desc.Size > limit {
		return nil, invalid("a %.100s of %d bytes is empty, or above the limit of %d", desc.MediaType, desc.Size, limit)
	}
	if desc.Digest.Validate() != nil {
		return nil, invalid("%.100q is not a digest", desc.Digest)
	}
	blob := &blobReader{fetch: f, desc: desc}
	defer blob.close()
	data := make([]byte, desc.Size)
	if err := blob.readStart(ctx, data); err != nil {
		return nil, err
	}
	if desc.Digest.Algorithm().FromBytes(data) != desc.Digest {
		return nil, damaged(desc.Digest, "it")
	}
	return data, nil
}
