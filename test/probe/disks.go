package main

import (
	"fmt"
	"log"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// rescan has the kernel scan a disk as soon as that has its first partition. It
// prints the result, which is EBUSY if the partition was mounted by then.
func rescan(disk string) {
	// With real-time priority, this thread runs before the one that has added the partition.
	runtime.LockOSThread()
	if err := unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 1}, 0); err != nil {
		log.Fatal(err)
	}
	events := must(unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM, unix.NETLINK_KOBJECT_UEVENT))
	if err := unix.Bind(events, &unix.SockaddrNetlink{Groups: 1}); err != nil {
		log.Fatal(err)
	}
	fmt.Println("waiting")

	buf := make([]byte, 4096)
	for event := ""; !strings.Contains(event, "DEVNAME="+disk+"1\x00"); {
		event = string(buf[:must(unix.Read(events, buf))])
	}
	fd := must(unix.Open("/dev/"+disk, unix.O_RDONLY, 0))
	fmt.Println("scanned:", unix.IoctlSetInt(fd, unix.BLKRRPART, 0))
}
