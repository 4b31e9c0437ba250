// Package projectiontest lays out a ConfigMap's volume for tests that have no kubelet.
package projectiontest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// dataLink is the symbolic link to the directory that holds the current files.
const dataLink = "..data"

// Write creates or updates the volume as the kubelet does, so that it holds exactly the given files.
func Write(dir string, files map[string]string) error {
	version, err := writeVersion(dir, files)
	if err != nil {
		return err
	}
	newLink := filepath.Join(dir, "..data_tmp")
	if err := os.Symlink(version, newLink); err != nil {
		return err
	}
	if err := os.Rename(newLink, filepath.Join(dir, dataLink)); err != nil {
		return err
	}
	keep := map[string]bool{version: true, dataLink: true}
	for name := range files {
		top, _, _ := strings.Cut(name, "/")
		err := os.Symlink(filepath.Join(dataLink, top), filepath.Join(dir, top))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		keep[top] = true
	}
	return removeOthers(dir, keep)
}

// writeVersion writes the files into a new directory within dir, and returns that directory's name.
func writeVersion(dir string, files map[string]string) (string, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	version, err := os.MkdirTemp(dir, "..version")
	if err != nil {
		return "", err
	}
	for name, text := range files {
		path := filepath.Join(version, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return "", err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return "", err
		}
	}
	return filepath.Base(version), os.Chmod(version, 0o755)
}

func removeOthers(dir string, keep map[string]bool) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if keep[entry.Name()] {
			continue
		}
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}
