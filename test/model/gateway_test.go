package model

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/log"
	"github.com/sirupsen/logrus"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/local"
	"github.com/edera-shim/edera/sandbox/gateway"
)

const startTimeout = 5 * time.Minute

// A process is one run of edera-gateway, with its engine.
//
// Goroutines cannot be killed, and those whose context ends would clean up after themselves.
// So a kill first cuts them off from the node. They reach its files through a symbolic link,
// which the kill breaks, and its sockets through Dial, whose connections the kill closes.
type process struct {
	host.Sockets
	handler http.Handler
	// alive ends with the kill.
	alive  context.Context
	cancel context.CancelFunc
	link   string
	// running waits for the engine's goroutines.
	running sync.WaitGroup

	mu    sync.Mutex
	conns []net.Conn
}

func startGateway(n *node) *process {
	machine, config := n.Machine, n.Config()
	p := &process{Sockets: machine.Sockets, link: filepath.Join(n.t.TempDir(), "link")}
	p.alive, p.cancel = context.WithCancel(log.WithLogger(context.Background(), loggerFor(p, n)))
	assert.Check(n.t, os.Symlink(config.RootDir, p.link))
	machine.Sockets = p
	config.RootDir = p.link

	backend := assert.Must(local.Open(machine, config))(n.t)
	changed := backend.Changed
	backend.Changed = func(o api.Object) {
		changed(o)
		_ = n.steps.reach(p.alive, "gateway.Write") // No trap makes this step fail.
	}
	p.handler = gateway.New(backend, gateway.Options{StartTimeout: startTimeout})
	p.running.Go(func() { _ = backend.Run(p.alive) }) // It ends only by a kill, when its result means nothing.
	backend.CatchUp(p.alive)
	return p
}

// Dial implements host.Sockets.
func (p *process) Dial(ctx context.Context, path string) (net.Conn, error) {
	conn, err := p.Sockets.Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead() {
		conn.Close()
		return nil, syscall.ECONNREFUSED
	}
	p.conns = append(p.conns, conn)
	return conn, nil
}

func (p *process) dead() bool { return p.alive.Err() != nil }

// kill acts like SIGKILL. It does not wait, so any goroutine may call it.
func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead() {
		return
	}
	// Paths below a link to a device fail with ENOTDIR, which no code takes for a missing object.
	broken := p.link + ".broken"
	if err := os.Symlink(os.DevNull, broken); err != nil {
		panic(err)
	}
	if err := os.Rename(broken, p.link); err != nil {
		panic(err)
	}
	p.cancel()
	for _, conn := range p.conns {
		conn.Close()
	}
}

// logHook copies a gateway's log to the journal. The engine logs each change of a phase
// after it has recorded that, so each line is also a step at which it can be killed.
type logHook struct {
	process *process
	node    *node
}

func loggerFor(p *process, n *node) *logrus.Entry {
	logger := logrus.New()
	logger.SetOutput(io.Discard)
	logger.AddHook(logHook{p, n})
	return logrus.NewEntry(logger)
}

func (logHook) Levels() []logrus.Level { return logrus.AllLevels }

func (h logHook) Fire(entry *logrus.Entry) error {
	if h.process.dead() {
		return nil
	}
	h.node.note("      log: %s %v", entry.Message, entry.Data)
	return h.node.steps.reach(h.process.alive, "gateway.Log")
}
