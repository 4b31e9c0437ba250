package remote

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/quantity"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/client"
)

// inSandbox matches SANDBOX:PATH.
var inSandbox = regexp.MustCompile(`(?s)^([A-Za-z0-9][\w.-]*):(.*)$`)

func copyFiles() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file or a directory into a sandbox, or out of it",
		Long: `Copy a file or a directory. One side has the form SANDBOX:PATH, where a relative
path begins in the sandbox's working directory.

As with "cp -R", the copy goes into DESTINATION if that is a directory, and
otherwise gets its name. A SOURCE that ends in /. stands for its contents.
Symbolic links that would lead out of a downloaded directory are left out.`,
		Example: "  edera sandbox cp ./project dev:\n  edera sandbox cp dev:project/dist .",
		Args:    cobra.ExactArgs(2),
	}
	user := cmd.Flags().StringP("user", "u", "", "the user in the sandbox (default the template's)")
	limit := cmd.Flags().String("max-size", "10Gi", "the most that a download may write")
	return onRun(cmd, func(ctx context.Context, s session, args []string) error {
		maxBytes, err := quantity.ParseBytes(*limit)
		if err != nil {
			return fmt.Errorf("--max-size: %w", err)
		}
		from, to := inSandbox.FindStringSubmatch(args[0]), inSandbox.FindStringSubmatch(args[1])
		switch {
		case from == nil && to != nil:
			return s.upload(ctx, s.Inside(to[1], *user), args[0], cmp.Or(to[2], "."))
		case from != nil && to == nil:
			return s.download(ctx, s.Inside(from[1], *user), cmp.Or(from[2], "."), args[1], int64(maxBytes))
		}
		return errors.New("one side must be SANDBOX:PATH, and the other local; begin a local name that has a colon with ./")
	})
}

// destination returns the name that the copy gets. It depends on nothing that a sandbox could choose.
func destination(source, target string, targetIsDir, sourceIsDir bool) (string, error) {
	name := path.Base(source)
	switch {
	case targetIsDir && (name == "." || name == ".." || name == "/" || source == "~"):
		return target, nil
	case targetIsDir:
		return strings.TrimSuffix(target, "/") + "/" + name, nil
	case strings.HasSuffix(target, "/") && !sourceIsDir:
		return "", fmt.Errorf("there is no directory %s", target)
	}
	return target, nil
}

func (s session) upload(ctx context.Context, in client.Inside, source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	existing, err := in.Stat(ctx, target)
	if problem.NotFound.Ignore(err) != nil {
		return err
	}
	target, err = destination(source, target, existing.GetType() == wire.FileType_FILE_TYPE_DIRECTORY, info.IsDir())
	if err != nil {
		return err
	}
	dir, name := target, ""
	if !info.IsDir() {
		dir, name = path.Split(target)
	}
	archive, into := io.Pipe()
	defer archive.Close()
	go func() { into.CloseWithError(pack(into, source, name, info)) }()
	return in.Extract(ctx, cmp.Or(dir, "."), s.counted("sending", archive))
}

// pack writes an archive with the contents of a directory, or with one file under the given name.
func pack(w io.Writer, source, name string, info fs.FileInfo) error {
	archive := tar.NewWriter(w)
	var err error
	if info.IsDir() {
		err = archive.AddFS(os.DirFS(source))
	} else {
		err = packFile(archive, source, name, info)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", source, err)
	}
	return archive.Close()
}

func packFile(archive *tar.Writer, source, name string, info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return errors.New("it is neither a file nor a directory")
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), Size: info.Size(), ModTime: info.ModTime()}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}

func (s session) download(ctx context.Context, in client.Inside, source, target string, maxBytes int64) error {
	entry, err := in.Stat(ctx, source)
	if err != nil {
		return err
	}
	isDir := entry.GetType() == wire.FileType_FILE_TYPE_DIRECTORY
	existing, err := os.Stat(target)
	if target, err = destination(source, target, err == nil && existing.IsDir(), isDir); err != nil {
		return err
	}
	read, dir := in.Archive, target
	if !isDir {
		read, dir = in.Read, filepath.Dir(target)
	}
	body, err := read(ctx, source)
	if err != nil {
		return err
	}
	defer body.Close()
	u, err := beginUnpacking(dir, maxBytes)
	if err != nil {
		return err
	}
	defer u.root.Close()
	if !isDir {
		return u.write(filepath.Base(target), fs.FileMode(entry.GetMode()), entry.GetModifiedTime().AsTime(), s.counted("receiving", body))
	}
	return u.unpack(tar.NewReader(s.counted("receiving", body)), func(name string) {
		s.progress.Say("left out %s, which is a link that leads outside, or no file", printable.Line(name, 200))
	})
}

// counted begins a step that shows how much has been read.
func (s session) counted(step string, from io.Reader) io.Reader {
	return &counter{from: from, report: s.progress.Transfer(step)}
}

type counter struct {
	from   io.Reader
	report func(done, total quantity.Bytes)
	done   quantity.Bytes
}

func (c *counter) Read(into []byte) (int, error) {
	n, err := c.from.Read(into)
	c.done += quantity.Bytes(n)
	c.report(c.done, 0)
	return n, err
}
