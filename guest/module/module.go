// Package module loads modules into the zone's kernel.
package module

import (
	"os"

	"golang.org/x/sys/unix"
)

// Load loads the module in a file.
func Load(path, arguments string) error {
	image, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := unix.InitModule(image, arguments); err != nil {
		return &os.PathError{Op: "load", Path: path, Err: err}
	}
	return nil
}
