// Package durable changes files so that a power cut leaves either the old state or
// the new one. Once a function has returned without an error, the new state is on disk.
package durable

import (
	"os"
	"path/filepath"
)

// Sync flushes a file or a directory.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// Rename flushes the file at from, renames it, and flushes the directory of to.
func Rename(from, to string) error {
	if err := Sync(from); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return Sync(filepath.Dir(to))
}

// UnfinishedPrefix begins the name of the file that WriteFile leaves beside its target if it is killed.
const UnfinishedPrefix = ".new-"

// WriteFile replaces a file with one that only its owner can read.
func WriteFile(path string, data []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), UnfinishedPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if _, err := f.Write(data); err != nil {
		f.Close()
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	return Rename(f.Name(), path)
}
