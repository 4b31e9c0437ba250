package ledger

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

const (
	mib = quantity.MiB
	gib = quantity.GiB
)

// disk is a filesystem that has only its numbers.
type disk struct {
	host.Disks
	size, free quantity.Bytes
}

func (d *disk) Space(string) (size, free quantity.Bytes, err error) { return d.size, d.free, nil }

// newStore returns a store of 20 GiB with the default reserve of 1 GiB.
func newStore(t *testing.T, free quantity.Bytes) (Space, *disk) {
	c := config.Default()
	c.StateDir = t.TempDir()
	d := &disk{size: 20 * gib, free: free}
	return Space{Config: c, Disks: d}, d
}

func promised(t *testing.T, s Space) quantity.Bytes { return assert.Must(s.Promised())(t) }

func TestNoTwoReservationsGetTheSameSpace(t *testing.T) {
	s, _ := newStore(t, gib+1000*mib)
	var (
		granted atomic.Int32
		callers sync.WaitGroup
	)
	for range 50 {
		callers.Go(func() {
			r, err := s.Reserve(100 * mib)
			if err == nil {
				granted.Add(1)
				t.Cleanup(func() { assert.Check(t, r.Close()) })
			} else if !errdefs.IsResourceExhausted(err) {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	assert.Equal(t, "the reservations", granted.Load(), 10)
	assert.Fails(t, s.Check(mib), "is full", "1000 MiB are promised", "store.reserve keeps 1024 MiB")
}

// holderVariable makes the test binary hold a reservation in the state directory that it names.
const holderVariable = "EDERA_TEST_HOLDER"

func TestShareOfAKilledProcessLapses(t *testing.T) {
	s, _ := newStore(t, 2*gib)
	if dir := os.Getenv(holderVariable); dir != "" {
		s.Config.StateDir = dir
		defer assert.Must(s.Reserve(gib))(t).Close()
		fmt.Println("reserved")
		assert.Must(io.ReadAll(os.Stdin))(t)
		return
	}
	holder := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run", t.Name())
	holder.Env = append(os.Environ(), holderVariable+"="+s.Config.StateDir, "TMPDIR="+t.TempDir())
	assert.Must(holder.StdinPipe())(t)
	output := bufio.NewReader(assert.Must(holder.StdoutPipe())(t))
	assert.Check(t, holder.Start())
	assert.Equal(t, "the holder's report", assert.Must(output.ReadString('\n'))(t), "reserved\n")
	assert.Equal(t, "the space that is promised", promised(t, s), gib)

	assert.Check(t, holder.Process.Kill())
	assert.Fails(t, holder.Wait(), "killed")
	assert.Equal(t, "the space that is promised afterwards", promised(t, s), 0)
}

func TestReservationKeepsItsSpaceAndGrowsOnlyAboveTheReserve(t *testing.T) {
	s, d := newStore(t, gib+100*mib)
	r := assert.Must(s.Reserve(100 * mib))(t)
	defer r.Close()
	d.free -= 300 * mib // Zones use the reserve.
	for range 2 {
		assert.Check(t, r.Use(50*mib))
		d.free -= 50 * mib
	}
	assert.Equal(t, "the space that is promised during the last write", promised(t, s), 50*mib)
	assert.Fails(t, r.Use(mib), "is full")
	d.free = 2 * gib
	assert.Check(t, r.Use(500*mib))
}

func TestReservationFailsOnceItsSpaceHasBeenTaken(t *testing.T) {
	s, d := newStore(t, 2*gib)
	r := assert.Must(s.Reserve(gib))(t)
	defer r.Close()
	d.free = 500 * mib
	assert.Fails(t, r.Use(mib), "is full")
}

// zone writes to a disk, and looks after each step as a shim would.
type zone struct {
	*Allowance
	disk  *disk
	total block.Usage
	last  Terms
}

func admit(t *testing.T, s Space, d *disk) *zone {
	z := &zone{Allowance: assert.Must(s.Admit())(t), disk: d}
	t.Cleanup(func() { assert.Check(t, z.Close()) })
	z.look(t)
	return z
}

func (z *zone) look(t *testing.T) { z.last = assert.Must(z.Settle(z.total))(t) }

// write writes size bytes, of which fresh take new blocks.
func (z *zone) write(t *testing.T, size, fresh quantity.Bytes) {
	t.Helper()
	if fresh > z.disk.free {
		t.Fatalf("a write of %v is lost, with %v free", fresh, z.disk.free)
	}
	z.disk.free -= fresh
	z.total.Written += size
	z.total.Mapped += fresh
	z.look(t)
}

func (z *zone) remove(t *testing.T, size quantity.Bytes) {
	size = min(size, z.total.Mapped)
	z.disk.free += size
	z.total.Mapped -= size
	z.look(t)
}

func (z *zone) writeUntilRefused(t *testing.T) (total quantity.Bytes) {
	for z.look(t); z.last.Room >= mib; total += mib {
		z.write(t, mib, mib)
	}
	return total
}

func TestEachZoneGetsOnePortionOfTheReserve(t *testing.T) {
	s, d := newStore(t, gib+500*mib)
	first, second := admit(t, s, d), admit(t, s, d)
	assert.Equal(t, "what the first zone writes", first.writeUntilRefused(t), (500-48+224)*mib)
	assert.Equal(t, "what the second zone writes", second.writeUntilRefused(t), 224*mib)
	first.look(t)
	first.look(t)

	// Neither overwriting its own blocks nor its neighbour's comings and goings change its part.
	for range 100 {
		first.write(t, 8*mib, 0)
		second.remove(t, 8*mib)
		first.look(t)
		second.write(t, 8*mib, 8*mib)
		first.look(t)
		first.look(t)
	}
	assert.Equal(t, "the first zone's room", first.last.Room, 0)
	assert.Equal(t, "whether it must stop", first.last.Spent, false)

	first.remove(t, 100*mib)
	assert.Equal(t, "what it writes after a deletion", first.writeUntilRefused(t), 100*mib)
}

func TestAllowanceGrowsAheadOfAFastWriter(t *testing.T) {
	s, d := newStore(t, 10*gib)
	z := admit(t, s, d)
	z.write(t, 500*mib, 500*mib)
	assert.Equal(t, "the allowance", promised(t, s), 1000*mib)
	z.look(t)
	assert.Equal(t, "the allowance at rest", promised(t, s), 48*mib)
}

// Zones that write whatever they can, and other work that takes what it gets, never
// overdraw the store. An idle zone keeps its allowance throughout.
func TestStoreIsNeverOverdrawn(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			s, d := newStore(t, 0)
			d.size = gib << random.IntN(6)
			d.free = min(d.size, 3*gib)
			s.Config.Store.Reserve = d.free / 4 * quantity.Bytes(random.IntN(3))
			unit := assert.Must(s.level(0))(t).unit
			idle := admit(t, s, d)
			var zones []*zone
			for range 1 + random.IntN(8) {
				zones = append(zones, admit(t, s, d))
			}
			for range 300 {
				size := quantity.Bytes(random.Uint64N(uint64(4 * unit)))
				actAtRandom(t, random, s, zones[random.IntN(len(zones))], size)
				idle.look(t)
				if promised(t, s) > d.free || idle.account.held < standing*unit {
					t.Fatalf("%v are promised and %v free, and the idle zone has %v", promised(t, s), d.free, idle.account.held)
				}
			}
		})
	}
}

func actAtRandom(t *testing.T, random *rand.Rand, s Space, z *zone, size quantity.Bytes) {
	var err error
	switch random.IntN(12) {
	case 0:
		z.remove(t, size)
	case 1:
		err = z.Earmark(4 * size)
	case 2:
		err = z.Release(8 * size)
	case 3:
		var r block.Reservation
		if r, err = s.Reserve(4 * size); err == nil {
			z.disk.free -= 4 * size
			err = r.Close()
		}
	default:
		// It writes a little more than it holds before it is stopped.
		if z.look(t); !z.last.Spent {
			size = min(size, z.account.held+z.account.earmarked+mib)
			z.write(t, size, size)
		}
	}
	if err != nil && !errors.Is(err, errdefs.ErrResourceExhausted) {
		t.Fatal(err)
	}
}
