package zonetest

import (
	"net"
	"slices"

	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// The methods here let a test play a zone's workload, and see what the zone has been told.

func peek[T any](g *Guest, read func(*memory) T) T {
	g.mu.Lock()
	defer g.mu.Unlock()
	return read(&g.memory)
}

// Identity is what the zone has been told of its pod. It is nil for a spare.
func (g *Guest) Identity() *agent.Identity {
	return peek(g, func(m *memory) *agent.Identity { return m.Identity })
}

// Hostname is that of the zone's pod.
func (g *Guest) Hostname() string { return g.Identity().GetHostname() }

// Resources is what the zone was last told that it has.
func (g *Guest) Resources() *agent.Resources {
	return peek(g, func(m *memory) *agent.Resources { return m.Resources })
}

// Frozen reports whether a snapshot has stopped the zone's containers.
func (g *Guest) Frozen() bool { return peek(g, func(m *memory) bool { return m.Frozen }) }

// SharesFrames reports whether the zone has been offered the memory of a keeper.
func (g *Guest) SharesFrames() bool { return peek(g, func(m *memory) bool { return m.Loan != nil }) }

// Remember keeps a value in the zone's memory.
func (g *Guest) Remember(name, value string) {
	g.update(func() { g.memory.Variables[name] = value })
}

// Recall returns what Remember has kept, in this zone or in an ancestor.
func (g *Guest) Recall(name string) string {
	return peek(g, func(m *memory) string { return m.Variables[name] })
}

// RequestMemory makes the zone ask for another size.
func (g *Guest) RequestMemory(size quantity.Bytes) {
	g.update(func() { g.memory.WantedBytes = uint64(size) })
}

// SetHeap sets how much memory the workload has in the zone, and how much on the swap disk.
func (g *Guest) SetHeap(resident, paged quantity.Bytes) {
	g.update(func() {
		g.memory.HeapBytes = uint64(resident)
		g.memory.PagedBytes = uint64(paged)
	})
}

// SetHot sets how much of its heap the workload keeps using, and whether paging has failed for it.
func (g *Guest) SetHot(size quantity.Bytes, thrashing bool) {
	g.update(func() {
		g.memory.HotBytes = uint64(size)
		g.memory.Thrashing = thrashing
	})
}

// Paged is how much of the workload's memory is on the swap disk.
func (g *Guest) Paged() quantity.Bytes {
	return peek(g, func(m *memory) quantity.Bytes { return quantity.Bytes(m.PagedBytes) })
}

// SetVersion makes the copies of the zone speak an older version of the protocol.
func (g *Guest) SetVersion(version uint32) {
	g.update(func() { g.memory.Version = version })
}

// Connect gives the zone an outgoing TCP connection.
func (g *Guest) Connect(peer string) {
	g.update(func() { g.memory.Connections = append(g.memory.Connections, &agent.Connection{Peer: peer}) })
}

// Peers lists the connections that the host has not aborted.
func (g *Guest) Peers() (peers []string) {
	for _, c := range peek(g, func(m *memory) []*agent.Connection { return slices.Clone(m.Connections) }) {
		peers = append(peers, c.GetPeer())
	}
	return peers
}

// Disconnect breaks the connection to the shim.
func (g *Guest) Disconnect() {
	var conn net.Conn
	g.update(func() { conn = g.conn })
	if conn != nil {
		conn.Close()
	}
}

// LoseAnswer makes the connection break after the next call of a method has
// taken effect, and before the shim has its answer.
func (g *Guest) LoseAnswer(method string) {
	g.update(func() { g.hangUpAfter = method })
}

// Panic crashes the zone's kernel.
func (g *Guest) Panic(message string) {
	g.Domain.Print("Kernel panic - " + message)
	g.Domain.Crash()
}

// Commands lists the programs of the zone's processes, exited or not, sorted.
func (g *Guest) Commands() (programs []string) {
	g.update(func() {
		for _, p := range g.memory.Processes {
			programs = append(programs, p.Args[0])
		}
	})
	slices.Sort(programs)
	return programs
}

// Process is a process of a zone, as a test plays it.
type Process struct {
	guest *Guest
	state *process
}

// Process finds the process that runs a program. It panics if there is none.
func (g *Guest) Process(program string) Process {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.memory.Processes {
		if p.Args[0] == program {
			return Process{g, p}
		}
	}
	panic("the zone has no process of " + program)
}

// Print writes to the process's standard output.
func (p Process) Print(text string) {
	p.guest.update(func() { p.state.Stdout += text })
}

// Exit ends the process, and the execs of its container if it is the first.
func (p Process) Exit(status uint32) {
	p.guest.update(func() { p.guest.exit(p.state, status) })
}

// CountOOMKill notes that the kernel has killed a process of the container.
func (p Process) CountOOMKill() {
	p.guest.update(func() { p.state.OOMKills++ })
}

// Unkillable makes the process outlive even SIGKILL.
func (p Process) Unkillable() {
	p.guest.update(func() { p.state.Unkillable = true })
}

// Running reports whether the process has started, and is neither paused, frozen nor gone.
func (p Process) Running() bool {
	return peek(p.guest, func(m *memory) bool {
		return p.state.Started && !p.state.Paused && !p.state.Exited && !m.Frozen
	})
}

// Terminal returns the size of the process's terminal, as width and height.
func (p Process) Terminal() [2]uint32 {
	return peek(p.guest, func(*memory) [2]uint32 { return p.state.Terminal })
}

// Trusts reports whether the container has been given the pod's certificate authority.
func (p Process) Trusts() bool { return peek(p.guest, func(*memory) bool { return p.state.Trusts }) }

// MemoryLimit returns the limit that the latest update has given the container, or 0.
func (p Process) MemoryLimit() quantity.Bytes {
	return peek(p.guest, func(*memory) quantity.Bytes { return quantity.Bytes(p.state.MemoryLimit) })
}
