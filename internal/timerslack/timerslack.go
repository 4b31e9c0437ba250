// Package timerslack lets Linux merge the timers of a program in dom0.
package timerslack

import "os"

// nanoseconds is by how much a timer may be late.
const nanoseconds = "2000000"

// Widen applies to all threads of this process, and to those that they start. While a goroutine
// is in a system call, a thread of Go's runtime wakes every 20 microseconds. Under Xen each of those
// wakings takes hypercalls, and the CPU from the work that the call waits for.
// It only saves time, so failures are ignored.
func Widen() {
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		_ = os.WriteFile("/proc/"+thread.Name()+"/timerslack_ns", []byte(nanoseconds), 0)
	}
}
