package engine

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"sync"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// A build's archives arrive before its recipe says which image it needs, and the gateway keeps no
// files. So they wait in a second sandbox, the holder, which runs nothing of the tenant's.

// ArchivePath returns where a build's holder keeps an archive, as a plain tar.
func ArchivePath(archive string) string { return ".edera-build/" + archive }

// copy passes an archive from the build's holder to its worker, with the names that the step gives its files.
func (r stepRun) copy(ctx context.Context, step api.CopyStep) error {
	errAbsent := problem.WrongState.Errorf("its files have not been uploaded")
	holder, err := r.awake(ctx, r.build.Namespace, r.build.Holder())
	switch {
	case problem.NotFound.Is(err):
		return errAbsent
	case err != nil:
		return err
	case holder == nil:
		return problem.Unavailable.Errorf("the sandbox that holds its files is not running")
	}
	from := Workspace(r.Node, holder)
	from.User = root
	ctx, cancel := context.WithCancel(ctx)
	var download sync.WaitGroup
	defer download.Wait()
	defer cancel()
	archive, sink := io.Pipe()
	defer archive.Close()
	download.Go(func() {
		err := readInto(ctx, from, ArchivePath(step.Archive), sink)
		if problem.NotFound.Is(err) {
			err = errAbsent
		}
		sink.CloseWithError(err)
	})
	return r.unpack(ctx, step, tar.NewReader(archive))
}

func (r stepRun) unpack(ctx context.Context, step api.CopyStep, archive *tar.Reader) error {
	client := r.client(root)
	destination, err := r.resolve(ctx, step.Destination)
	if err != nil {
		return err
	}
	existing, err := workspace.Call(ctx, client, wire.Stat, &wire.PathRequest{Path: destination + "/."})
	if err != nil && !problem.NotFound.Is(err) && !problem.Invalid.Is(err) {
		return err
	}
	isDir := existing.GetEntry().GetType() == wire.FileType_FILE_TYPE_DIRECTORY
	first, err := nextEntry(archive)
	if errors.Is(err, io.EOF) {
		return problem.Invalid.Errorf("its archive is empty")
	}
	if err != nil {
		return err
	}
	to := place(step.Source, destination, isDir || namesDirectory(step.Destination), first)
	to.mode, _ = step.Permissions() // The recipe has been checked.
	renamed, sink := io.Pipe()
	var rewriting sync.WaitGroup
	rewriting.Go(func() { sink.CloseWithError(to.rewrite(sink, first, archive)) })
	request := &wire.ExtractRequest{Path: to.dir, Owner: cmp.Or(step.Owner, r.build.Status.Origin.User)}
	err = workspace.Extract(ctx, client, request, renamed)
	renamed.Close()
	rewriting.Wait()
	return err
}

func namesDirectory(name string) bool {
	_, last := path.Split(name)
	return last == "" || last == "." || last == ".."
}

func nextEntry(archive *tar.Reader) (*tar.Header, error) {
	header, err := archive.Next()
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, problem.Invalid.Errorf("its archive is not a whole tar: %w", err)
	}
	return header, err
}

// A placement says where the entries of an archive go, as a Dockerfile's COPY does.
type placement struct {
	// source is the entry of the archive that gets the name target, within dir.
	source, dir, target string
	// mode replaces the permissions, unless it is negative.
	mode int64
}

// rooted gives each way to write a name of an archive one form, which begins with a slash.
func rooted(name string) string { return path.Join("/", name) }

// below returns the rest of a rooted name after a rooted directory, if it is that or lies within it.
func below(dir, name string) (rest string, ok bool) {
	return strings.CutPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}

// place works out the placement from an archive's first entry. The contents of a directory go into
// the destination, and so does what a pattern has matched.
func place(source, destination string, intoDirectory bool, first *tar.Header) placement {
	source = rooted(source)
	name := rooted(first.Name)
	if name == source && first.Typeflag != tar.TypeDir {
		if intoDirectory {
			return placement{source: source, dir: destination, target: path.Base(source)}
		}
		return placement{source: source, dir: path.Dir(destination), target: path.Base(destination)}
	}
	if _, literal := below(source, name); !literal {
		if special := strings.IndexAny(source, "*?[{("); special >= 0 {
			source = path.Dir(source[:special+1])
		}
	}
	return placement{source: source, dir: destination, target: "."}
}

func (p placement) rename(name string) (string, error) {
	rest, ok := below(p.source, rooted(name))
	if !ok {
		return "", problem.Invalid.Errorf("its archive has %.200q, which is not within its source", name)
	}
	return path.Join(p.target, rest), nil
}

// rewrite copies an archive, of which the first header has been read, with the placement's names and mode.
func (p placement) rewrite(w io.Writer, header *tar.Header, archive *tar.Reader) error {
	out := tar.NewWriter(w)
	for {
		err := p.rewriteEntry(out, header, archive)
		if err != nil {
			return err
		}
		header, err = nextEntry(archive)
		if errors.Is(err, io.EOF) {
			return out.Close()
		}
		if err != nil {
			return err
		}
	}
}

func (p placement) rewriteEntry(out *tar.Writer, header *tar.Header, contents io.Reader) error {
	name, err := p.rename(header.Name)
	if err != nil || name == "." { // The destination keeps its own permissions.
		return err
	}
	entry := &tar.Header{
		Typeflag: header.Typeflag, Name: name, Linkname: header.Linkname,
		Size: header.Size, Mode: header.Mode, ModTime: header.ModTime,
	}
	if p.mode >= 0 {
		entry.Mode = p.mode
	}
	if header.Typeflag == tar.TypeLink {
		if entry.Linkname, err = p.rename(header.Linkname); err != nil {
			return err
		}
	}
	if err := out.WriteHeader(entry); err != nil {
		return err
	}
	_, err = io.Copy(out, contents)
	return err
}
