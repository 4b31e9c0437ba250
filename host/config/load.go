package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/durable"
)

// copiesDir holds the copies that Remember makes. No key can move it, because it is
// needed when the keys cannot be read. Tests point it at another directory.
var copiesDir = "/var/lib/edera/last-config"

func currentPath() string { return cmp.Or(os.Getenv(PathEnv), DefaultPath) }

func copyPath() string { return filepath.Join(copiesDir, url.PathEscape(currentPath())) }

// A BrokenError says that the file is unusable, but that edera-node has started with an earlier version of it.
type BrokenError struct {
	Err error
	// Last is the configuration that edera-node last started with.
	Last Config
}

func (e *BrokenError) Error() string { return e.Err.Error() }
func (e *BrokenError) Unwrap() error { return e.Err }

// Warning is what a program says when it continues with Last.
func (e *BrokenError) Warning() string {
	return "using the last valid configuration; no new pod can start until this is corrected: " + e.Error()
}

// Load reads the node's configuration. Only the default file may be absent.
func Load() (Config, error) {
	_, c, err := loadFile(currentPath())
	if err == nil {
		return c, nil
	}
	if _, last, failure := loadFile(copyPath()); failure == nil {
		err = &BrokenError{Err: err, Last: last}
	}
	return Config{}, err
}

// OrLast takes the results of Load. After a BrokenError, it logs a warning and returns the
// last valid configuration. Use it for all work but the start of a pod, so that a mistake in
// the file does not cut off the pods that already run.
func OrLast(c Config, err error) (Config, error) {
	if broken, ok := errors.AsType[*BrokenError](err); ok {
		log.L.Warn(broken.Warning())
		return broken.Last, nil
	}
	return c, err
}

// Remember keeps a copy of the file for later calls of Load. If the file is unusable, the earlier copy stays.
func Remember() error {
	text, _, err := loadFile(currentPath())
	if err != nil {
		return err
	}
	if err := os.MkdirAll(copiesDir, 0o700); err != nil {
		return err
	}
	return durable.WriteFile(copyPath(), text)
}

func loadFile(path string) (text []byte, c Config, err error) {
	text, err = readFile(path)
	noDefaultFile := path == DefaultPath && errors.Is(err, fs.ErrNotExist)
	if err != nil && !noDefaultFile {
		return nil, Config{}, fmt.Errorf("read the configuration: %w", err)
	}
	c, err = Parse(text)
	if err != nil {
		return nil, Config{}, fmt.Errorf("%s: %w", path, err)
	}
	if c.Zone.Kernel == autoKernel {
		c.Zone.Kernel = bestKernel(c.Zone.KernelDir)
	}
	return text, c, nil
}

// readFile reads no more of a file than Parse needs to refuse it.
func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFile+1))
}
