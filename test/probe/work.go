package main

import (
	"fmt"
	"os"
	"syscall"
)

// spin computes that many million steps, in registers alone.
func spin(millions string) any {
	x := uint64(1)
	for range number(millions) * 1_000_000 {
		x = x*6364136223846793005 ^ x>>29
	}
	return x
}

// calls makes that many of the cheapest system call.
func calls(count string) any {
	for range number(count) {
		syscall.Getppid()
	}
	return count
}

// files writes, reads and deletes that many of 1 KiB.
func files(count string) any {
	dir := must(os.MkdirTemp("/", "files"))
	for i := range number(count) {
		path := fmt.Sprint(dir, "/", i)
		must(0, os.WriteFile(path, make([]byte, 1024), 0o600))
		must(os.ReadFile(path))
	}
	must(0, os.RemoveAll(dir))
	return count
}
