// Command probe does in a zone what the end-to-end tests cannot do with busybox.
// With no arguments it sleeps.
package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"syscall"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "xattrs":
		xattrs(args[1])
	case len(args) == 2 && args[0] == "lock":
		lock := func() error { return syscall.Flock(must(syscall.Open(args[1], 0, 0)), syscall.LOCK_EX|syscall.LOCK_NB) }
		if lock() == nil && lock() != nil {
			fmt.Println("locked")
		}
	case len(args) == 1 && args[0] == "uid":
		fmt.Println("Effective uid:", os.Geteuid())
	case len(args) == 2 && args[0] == "watch":
		watch(args[1])
	case len(args) == 2 && args[0] == "rescan":
		rescan(args[1])
	case len(args) == 2 && args[0] == "smuggle":
		smuggle(args[1])
	case len(args) == 2 && args[0] == "spin":
		fmt.Println(spin(args[1]))
	case len(args) == 1 && args[0] == "serve":
		serve()
	case len(args) == 1 && args[0] == "sidecar":
		sidecar()
	case len(args) > 1 && args[0] == "greet":
		greet(args[1:])
	case len(args) == 2 && args[0] == "hold":
		fmt.Println("holding", new(workload).fill(args[1]))
		fallthrough
	case len(args) == 0 || os.Getpid() == 1:
		for {
			_ = syscall.Pause()
		}
	default:
		log.Fatalf("unknown command %q", args)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// xattrs prints a file's extended attributes, with their values in hexadecimal.
func xattrs(path string) {
	buf := make([]byte, 4096)
	names := strings.FieldsFunc(string(buf[:must(syscall.Listxattr(path, buf))]), func(r rune) bool { return r == 0 })
	slices.Sort(names)
	for _, name := range names {
		fmt.Printf("%s=%x\n", name, buf[:must(syscall.Getxattr(path, name, buf))])
	}
}

// watch prints the changes to a directory's entries.
func watch(dir string) {
	kinds := map[uint32]string{syscall.IN_CREATE: "create", syscall.IN_DELETE: "delete", syscall.IN_MOVED_TO: "moved-to"}
	fd := must(syscall.InotifyInit())
	must(syscall.InotifyAddWatch(fd, dir, syscall.IN_CREATE|syscall.IN_DELETE|syscall.IN_MOVED_TO))
	fmt.Println("watching")
	for buf := make([]byte, 4096); ; {
		for events := buf[:must(syscall.Read(fd, buf))]; len(events) > 0; {
			mask, end := binary.NativeEndian.Uint32(events[4:]), syscall.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:])
			fmt.Println(kinds[mask&^syscall.IN_ISDIR], strings.TrimRight(string(events[syscall.SizeofInotifyEvent:end]), "\x00"))
			events = events[end:]
		}
	}
}
