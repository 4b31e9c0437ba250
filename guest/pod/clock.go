package pod

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// AdjustClock adds an offset to the wall clock, and cancels what is left of an earlier adjustment.
// If gradual is set, the clock does not jump, but gains or loses half a millisecond each second.
func AdjustClock(offset time.Duration, gradual bool) error {
	if gradual {
		return slew(offset)
	}
	if err := slew(0); err != nil {
		return err
	}
	return adjtimex(&unix.Timex{Modes: unix.ADJ_SETOFFSET, Time: unix.NsecToTimeval(offset.Nanoseconds())})
}

func slew(offset time.Duration) error {
	return adjtimex(&unix.Timex{Modes: unix.ADJ_OFFSET_SINGLESHOT, Offset: offset.Microseconds()})
}

func adjtimex(change *unix.Timex) error {
	_, err := unix.Adjtimex(change)
	return os.NewSyscallError("adjtimex", err)
}
