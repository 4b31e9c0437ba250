//go:build xen

package xen

// #include <stdlib.h>
// #include "glue.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const noTransaction = 0

func (l *libxl) write(path, value string) error { return l.writeIn(noTransaction, path, value) }

func (l *libxl) writeIn(transaction C.uint32_t, path, value string) error {
	p, v := C.CString(path), C.CString(value)
	defer C.free(unsafe.Pointer(p))
	defer C.free(unsafe.Pointer(v))
	if ok, err := C.edera_write(l.x, transaction, p, v); !ok {
		return &os.PathError{Op: "write xenstore", Path: path, Err: err}
	}
	return nil
}

func (l *libxl) read(path string) (string, error) {
	p := C.CString(path)
	defer C.free(unsafe.Pointer(p))
	value, err := C.edera_read(l.x, p)
	if value == nil {
		return "", &os.PathError{Op: "read xenstore", Path: path, Err: err}
	}
	defer C.free(unsafe.Pointer(value))
	return C.GoString(value), nil
}

// directory returns the names in a directory.
func (l *libxl) directory(path string) (names []string, err error) {
	p := C.CString(path)
	defer C.free(unsafe.Pointer(p))
	var count C.uint
	list, err := C.edera_directory(l.x, p, &count)
	if list == nil {
		return nil, &os.PathError{Op: "list xenstore", Path: path, Err: err}
	}
	defer C.free(unsafe.Pointer(list))
	for _, name := range unsafe.Slice(list, count) {
		names = append(names, C.GoString(name))
	}
	return names, nil
}

// writeDirectories writes all of the directories or none. Each replaces what is at its path.
func (l *libxl) writeDirectories(directories []directory) error {
	for {
		transaction, err := C.edera_begin(l.x)
		if transaction == noTransaction {
			return fmt.Errorf("begin a transaction in xenstore: %w", err)
		}
		for _, d := range directories {
			if err := l.writeDirectory(transaction, d); err != nil {
				C.edera_end(l.x, transaction, true)
				return err
			}
		}
		ok, err := C.edera_end(l.x, transaction, false)
		if ok {
			return nil
		}
		// EAGAIN means that another transaction has changed a common parent, and so has made progress.
		if !errors.Is(err, unix.EAGAIN) {
			return fmt.Errorf("end a transaction in xenstore: %w", err)
		}
	}
}

func (l *libxl) writeDirectory(transaction C.uint32_t, d directory) error {
	path := C.CString(d.path)
	defer C.free(unsafe.Pointer(path))
	if ok, err := C.edera_new_directory(l.x, transaction, path, C.uint32_t(d.owner), C.uint32_t(d.reader)); !ok {
		return &os.PathError{Op: "make a directory in xenstore", Path: d.path, Err: err}
	}
	// The keys get the permissions of their directory.
	for key, value := range d.keys {
		if err := l.writeIn(transaction, d.path+"/"+key, value); err != nil {
			return err
		}
	}
	return nil
}
