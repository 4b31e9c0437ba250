package share

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/blocking"
	api "github.com/edera-shim/edera/proto/share/v1"
	"github.com/edera-shim/edera/shim/confine"
)

// Role is the process that runs the Server of one zone. Its capabilities let it act for any user
// within the volumes. It lacks CAP_DAC_READ_SEARCH, with which it could open files outside them by handle.
var Role = confine.Role{
	Name:         "edera-shares",
	Number:       1,
	Capabilities: []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID},
	Blocking:     true,
	Run:          runServer,
}

// orderTimeout is how long the process may take to carry out an order before it is killed.
const orderTimeout = 30 * time.Second

// An order goes from the shim to the process, which answers it with one byte.
type order struct {
	Action action
	// Export numbers the exports.
	Export   uint64
	Volume   uint32
	Writable bool
}

type action uint8

const (
	// exportRoot comes with the root's descriptor.
	exportRoot action = iota
	releaseRoot
	// beginServing follows the exports that were made before the process started.
	beginServing
)

func runServer(ctx context.Context, control *net.UnixConn, sockets []*os.File) error {
	listener, err := net.FileListener(sockets[0])
	if err != nil {
		return err
	}
	blocking.Allow(api.Lanes)
	unix.Umask(0) // The zone has applied its own.
	var server Server
	releases := map[uint64]func(){}
	for {
		o, root, err := receive(control)
		if err != nil {
			return err
		}
		switch o.Action {
		case exportRoot:
			releases[o.Export] = server.Export(o.Volume, root, o.Writable)
		case releaseRoot:
			releases[o.Export]()
			delete(releases, o.Export)
		case beginServing:
			go server.Serve(ctx, blocking.Listener{Listener: listener})
		}
		if _, err := control.Write([]byte{0}); err != nil {
			return err
		}
	}
}

// receive reads an order, and the file that may come with it.
func receive(control *net.UnixConn) (o order, root *os.File, err error) {
	text, extra := make([]byte, binary.Size(o)), make([]byte, unix.CmsgSpace(4))
	n, extraSize, _, _, err := control.ReadMsgUnix(text, extra)
	if err == nil {
		_, err = binary.Decode(text[:n], binary.NativeEndian, &o)
	}
	if err != nil || o.Action != exportRoot {
		return o, nil, err
	}
	messages, err := unix.ParseSocketControlMessage(extra[:extraSize])
	if err != nil || len(messages) != 1 {
		return o, nil, errors.Join(fmt.Errorf("volume %d has come without its root", o.Volume), err)
	}
	descriptors, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return o, nil, err
	}
	return o, os.NewFile(uintptr(descriptors[0]), "volume"), nil
}

// Confined is like Server, but serves from a process that has nothing but the volumes. It is safe
// for concurrent use, and its zero value has no volumes.
type Confined struct {
	// mu guards what follows. It is held until the process has carried out an order.
	mu      sync.Mutex
	exports map[uint64]confinedExport
	last    uint64
	// userZero is set once a volume has needed a process whose user id is 0.
	userZero bool
	// running is nil while there is no process.
	running *serverProcess
}

type confinedExport struct {
	order order
	root  *os.File
}

type serverProcess struct {
	*confine.Process
	// obeyed gets a value for each order that has been carried out, and is closed when the process has ended.
	obeyed chan struct{}
}

// Export is like Server.Export. When release returns, the process has let go of the volume.
func (c *Confined) Export(volume uint32, root *os.File, writable bool) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exports == nil {
		c.exports = map[uint64]confinedExport{}
	}
	c.last++
	o := order{Action: exportRoot, Export: c.last, Volume: volume, Writable: writable}
	c.exports[o.Export] = confinedExport{o, root}
	if !c.userZero && isRemote(root) {
		c.userZero = true
		// The zone connects again, and so starts another.
		c.running.end()
	}
	c.running.order(o, root)
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.exports, o.Export)
		root.Close()
		c.running.order(order{Action: releaseRoot, Export: o.Export}, nil)
	})
}

// isRemote reports whether a volume has a server of its own, which decides who may use it. That
// knows only user ids, so only user 0 can act for the pod's users there.
func isRemote(root *os.File) bool {
	var st unix.Statfs_t
	if control(root, func(fd int) error { return unix.Fstatfs(fd, &st) }) != nil {
		return false
	}
	const lustre, gpfs = 0x0bd00bd0, 0x47504653
	return slices.Contains([]int64{
		unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC,
		unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC, lustre, gpfs,
	}, st.Type)
}

// Serve answers the zone until ctx ends. listener must be a socket.
func (c *Confined) Serve(ctx context.Context, listener net.Listener) {
	defer listener.Close()
	var userZero bool
	helper := confine.Helper{Role: Role, Sockets: []confine.Socket{listener.(confine.Socket)}}
	helper.AsUserZero = func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		userZero = c.userZero
		return userZero
	}
	helper.Supervise(ctx, func(process *confine.Process) {
		p := &serverProcess{Process: process, obeyed: make(chan struct{}, 1)}
		var reader sync.WaitGroup
		reader.Go(p.readAnswers)
		c.begin(p, userZero)
		reader.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.running = nil
	})
}

// begin gives a new process all volumes, and lets it serve. userZero says how it was started.
func (c *Confined) begin(p *serverProcess, userZero bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running = p
	if userZero != c.userZero {
		p.end()
	}
	for _, number := range slices.Sorted(maps.Keys(c.exports)) {
		p.order(c.exports[number].order, c.exports[number].root)
	}
	p.order(order{Action: beginServing}, nil)
}

// end kills the process, if there is one.
func (p *serverProcess) end() {
	if p != nil {
		p.Kill()
	}
}

// order waits until the process has carried out an order, or has ended. root may be nil.
// Without a process it does nothing.
func (p *serverProcess) order(o order, root *os.File) {
	if p == nil {
		return
	}
	defer time.AfterFunc(orderTimeout, p.Kill).Stop()
	text, _ := binary.Append(nil, binary.NativeEndian, o) // Its size is fixed.
	var rights []byte
	if root != nil {
		rights = unix.UnixRights(int(root.Fd()))
	}
	if _, _, err := p.Control.WriteMsgUnix(text, rights, nil); err != nil {
		p.Kill()
	}
	<-p.obeyed
}

// readAnswers returns when the process has ended or has answered unasked. It then kills it.
func (p *serverProcess) readAnswers() {
	defer close(p.obeyed)
	defer p.Kill()
	for answer := make([]byte, 1); ; {
		if _, err := io.ReadFull(p.Control, answer); err != nil {
			return
		}
		select {
		case p.obeyed <- struct{}{}:
		default:
			return
		}
	}
}
