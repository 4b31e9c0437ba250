package share

import (
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/edera-shim/edera/internal/broadcast"
	api "github.com/edera-shim/edera/proto/share/v1"
)

// A volume is one directory or file of the host, with all that is below it.
type volume struct {
	root   *root
	client *client
	number uint32
	top    *node

	recent recent
	// expiring is held while the recent files are expired, so that a second caller waits for that too.
	expiring sync.Mutex
	// epoch grows whenever the attributes of any file may have changed.
	epoch atomic.Uint64

	// polling has a token while a waiting process asks the host again. However many wait, they use one lane.
	polling chan struct{}
	// turn is held while locks are changed on the host. It comes before mu.
	turn sync.Mutex
	// settled is the server that has all of the volume's locks, apart from those that are lost.
	settled atomic.Uint64

	// mu guards what follows. To change a holder takes both turn and mu, and to read one takes either.
	mu      broadcast.Mutex
	holders map[*node][]*holder
	// lost has those of them whose locks could not be taken again.
	lost map[*holder]bool
	// waits has what the zone's processes are waiting for from each other.
	waits map[*claim]bool
}

func newVolume(r *root, number uint32) *volume {
	v := &volume{
		root:    r,
		client:  r.client,
		number:  number,
		polling: make(chan struct{}, 1),
		holders: map[*node][]*holder{},
		lost:    map[*holder]bool{},
		waits:   map[*claim]bool{},
	}
	v.top = &node{volume: v}
	return v
}

// send makes a request. The host carries it out only while it has the locks that the zone's
// processes believe that they have.
func (v *volume) send(r *api.Request) (*api.Response, syscall.Errno) {
	r.Volume = v.number
	for {
		server := v.settle()
		if v.isFenced(r) {
			return nil, syscall.EIO
		}
		resp, errno := v.client.sendTo(server, r)
		if errno != syscall.ERESTART {
			return resp, errno
		}
	}
}
