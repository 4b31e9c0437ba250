package zonetest

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path"
	"sync"
	"time"

	"github.com/containerd/ttrpc"

	"github.com/edera-shim/edera/guest/session"
	"github.com/edera-shim/edera/hypervisor/hypervisortest"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/faulttest"
	"github.com/edera-shim/edera/internal/relay"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Guest stands for edera-init and its kernel. Its processes are records that a
// test drives. Its memory goes through the hypervisor's Save and Restore, and
// its files are on the zone's data disk.
type Guest struct {
	Domain *hypervisortest.Domain

	faults           *faulttest.Injector
	agent, forwarder *listener
	session          session.Session
	server           *ttrpc.Server
	disk             *os.File
	store            *Store
	links            *Links
	started          sync.Once
	// alive ends when the domain is destroyed.
	alive context.Context
	stop  context.CancelFunc

	mu        broadcast.Mutex
	suspended bool
	conn      net.Conn
	// hangUpAfter names a method whose next answer is to be lost.
	hangUpAfter string
	// clockDelay is called before and after each reading of the clock, and returns how long to wait.
	clockDelay func() time.Duration
	// clockJumps counts the adjustments of the clock that were not gradual.
	clockJumps int
	memory     memory
}

// memory is all of a guest that a snapshot keeps, apart from its disks.
type memory struct {
	// Version is that of the protocol.
	Version   uint32
	Epoch     string
	Identity  *agent.Identity
	Resources *agent.Resources
	// WantedBytes is the size that the guest is asking for, or 0.
	WantedBytes uint64
	// HeapBytes is the workload's memory in the zone, and PagedBytes that on the swap disk.
	HeapBytes, PagedBytes uint64
	// HotBytes is the part of the heap that the workload keeps using.
	HotBytes  uint64
	Thrashing bool
	// ClockOffset is how far the zone's clock is ahead of the node's.
	ClockOffset time.Duration
	Frozen      bool
	Sharing     bool
	Loan        *agent.Loan
	Images      map[uint32]bool
	Processes   map[uint32]*process
	Connections []*agent.Connection
	Variables   map[string]string
}

func newGuest(d *hypervisortest.Domain, faults *faulttest.Injector, saved []byte) (*Guest, error) {
	g := &Guest{Domain: d, faults: faults, agent: newListener(func() {}), forwarder: newListener(func() {})}
	g.memory = memory{Images: map[uint32]bool{}, Processes: map[uint32]*process{}, Variables: map[string]string{}}
	g.memory.Version = agent.Version
	if saved != nil {
		if err := json.Unmarshal(saved, &g.memory); err != nil {
			return nil, err
		}
		g.session.Begin(g.memory.Epoch, nil)
	}
	var err error
	if g.server, err = ttrpc.NewServer(ttrpc.WithUnaryServerInterceptor(g.intercept)); err != nil {
		return nil, err
	}
	agent.RegisterAgentService(g.server, agentService{g})
	disk, _ := d.Disk(snapshot.DataDisk)
	if g.disk, err = os.OpenFile(disk.Device, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	g.alive, g.stop = context.WithCancel(context.Background())
	return g, nil
}

// Run implements hypervisortest.Guest.
func (g *Guest) Run() {
	g.update(func() { g.suspended = false })
	g.started.Do(func() { go g.boot() })
}

// boot serves until the domain is destroyed. Its step, "guest.Boot", fails with a kernel panic.
func (g *Guest) boot() {
	if err := g.faults.Reach(g.alive, "guest.Boot"); err != nil {
		g.Panic(err.Error())
		return
	}
	g.Domain.Print("edera-init: the fake is ready")
	go relay.Serve(g.alive, g.forwarder, agent.MaxForwards, g.serveWorkspace)
	_ = g.server.Serve(g.alive, session.Newest(tracked{g.agent, g})) // It ends with Stop.
}

// Suspend implements hypervisortest.Guest.
func (g *Guest) Suspend() []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.suspended = true
	saved, err := json.Marshal(g.memory)
	if err != nil {
		panic(err)
	}
	return saved
}

// Stop implements hypervisortest.Guest.
func (g *Guest) Stop() {
	g.stop()
	g.agent.Close()
	g.forwarder.Close()
	g.server.Close()
	g.Disconnect()
	g.disk.Close()
}

// tracked tells a guest of its newest connection.
type tracked struct {
	net.Listener
	guest *Guest
}

func (t tracked) Accept() (net.Conn, error) {
	conn, err := t.Listener.Accept()
	if err == nil {
		t.guest.update(func() { t.guest.conn = conn })
	}
	return conn, err
}

// intercept makes each call a step, inside the real session.
func (g *Guest) intercept(
	ctx context.Context, decode ttrpc.Unmarshaler, info *ttrpc.UnaryServerInfo, method ttrpc.Method,
) (any, error) {
	name := path.Base(info.FullMethod)
	response, err := g.session.Intercept(ctx, decode, info, func(ctx context.Context, decode func(any) error) (any, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(g.alive, cancel)()
		if err := g.faults.Reach(ctx, "agent."+name); err != nil {
			return nil, err
		}
		return method(ctx, decode)
	})
	var hangUp bool
	g.update(func() {
		if hangUp = g.hangUpAfter == name; hangUp {
			g.hangUpAfter = ""
		}
	})
	// A domain that has been destroyed sends no last answer.
	if hangUp || g.alive.Err() != nil {
		g.Disconnect()
	}
	return response, err
}

func (g *Guest) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	g.mu.Notify()
}

// when waits until the guest runs and ready is true, and then runs act with the lock held.
func (g *Guest) when(ctx context.Context, ready func() bool, act func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.mu.Await(ctx, func() bool { return !g.suspended && ready() }); err != nil {
		return errors.Join(errors.New("the call was abandoned"), err)
	}
	defer g.mu.Notify()
	return act()
}

// do is when for a call that waits for nothing else.
func (g *Guest) do(ctx context.Context, act func() error) error {
	return g.when(ctx, func() bool { return true }, act)
}
