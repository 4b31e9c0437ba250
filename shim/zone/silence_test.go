package zone

import (
	"fmt"
	"testing"
	"time"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
)

func TestOnlySilenceWithoutProgressIsAHang(t *testing.T) {
	const never = 0
	for name, c := range map[string]struct {
		// at gives what a look finds, and cpu is the zone's CPU time between two looks.
		at   func(look int) progress
		cpu  time.Duration
		want int
	}{
		"spinning":             {cpu: hangLook, want: hangLooks},
		"spinning under a cap": {cpu: hangLook / 20, want: 20},
		"starved of CPU":       {cpu: time.Millisecond, want: never},
		"paging":               {cpu: hangLook, at: func(i int) progress { return progress{disks: fmt.Sprint(i)} }},
		"growing":              {cpu: hangLook, at: func(i int) progress { return progress{memory: quantity.Bytes(i)} }},
		"seldom answering":     {cpu: hangLook, at: func(i int) progress { return progress{answers: uint64(i / 9)} }},
	} {
		var s silence
		found := never
		for look := 1; look <= 1000 && found == never; look++ {
			var now progress
			if c.at != nil {
				now = c.at(look)
			}
			if s.hangs(now, hypervisor.Info{State: hypervisor.Running, CPUTime: time.Duration(look) * c.cpu}, false) {
				found = look
			}
		}
		assert.Equal(t, "the look that ends a zone that is "+name, found, c.want)
	}
}
