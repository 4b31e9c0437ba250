package memory

import (
	"fmt"
	"os"
)

// swapInModule is guest/frames/swapin.c. It only saves time, so a zone also works without it.
const swapInModule = "/edera-swapin.ko"

// touch maps the span's pages into their process, unless that has exited. The process's own faults
// would cost much more.
func (s span) touch() {
	_ = os.WriteFile("/sys/module/edera_swapin/parameters/map", fmt.Append(nil, s.pid, s.start, s.length), 0)
}
