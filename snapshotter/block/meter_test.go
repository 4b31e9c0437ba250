package block_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// meteredDisk attaches a file of 1 GiB, and opens its device past the page cache, as blkback does.
func meteredDisk(t *testing.T, path string) (*os.File, *block.Meter) {
	t.Helper()
	f := assert.Must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600))(t)
	assert.Check(t, f.Truncate(int64(quantity.GiB)), f.Close())
	loop := assert.Must(block.Attach(path, false, block.SmallSector))(t)
	defer loop.Close()
	device := assert.Must(os.OpenFile(loop.Name(), os.O_RDWR|unix.O_DIRECT, 0))(t)
	meter := &block.Meter{}
	t.Cleanup(func() { assert.Check(t, meter.Close(), device.Close()) })
	assert.Check(t, meter.Add(path, loop.Name()), meter.Guard(loop.Name()))
	return device, meter
}

// aligned returns a buffer for direct I/O.
func aligned(t *testing.T, size int) []byte {
	t.Helper()
	data := assert.Must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE))(t)
	t.Cleanup(func() { assert.Check(t, unix.Munmap(data)) })
	return data
}

func TestMeterBoundsTheSpaceThatWritesTake(t *testing.T) {
	const size = 4 << 20
	store := newStore(t)
	writeRandom(t, store.Path("snapshot"), size)
	for name, c := range map[string]struct{ length, start int }{
		"whole blocks":           {length: block.Size},
		"single sectors":         {length: 512},
		"sectors across a block": {length: 1024, start: block.Size - 512},
	} {
		for _, shared := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				path := store.Path(fmt.Sprint(name, shared))
				if shared {
					assert.Check(t, block.Clone(path, store.Path("snapshot")))
				}
				device, meter := meteredDisk(t, path)
				before := freeBytes(t, store)
				data, random := aligned(t, c.length), rand.New(rand.NewPCG(1, 2))
				for range 50 {
					assert.Must(device.WriteAt(data, int64(random.IntN(size/block.Size-1)*block.Size+c.start)))(t)
				}
				assert.Check(t, device.Sync())
				taken, counted := before-freeBytes(t, store), int(assert.Must(meter.Usage())(t).Written)
				if taken < 40*block.Size || taken > counted {
					t.Errorf("with shared = %v, the writes took %d bytes and %d were counted", shared, taken, counted)
				}
			})
		}
	}
}

// fill takes all of the store's free space, and returns the file that has it.
func fill(t *testing.T, store *block.Store) block.Ballast {
	t.Helper()
	filler := block.Ballast(store.Path("filler"))
	for step := 64 * quantity.MiB; step >= block.Size; {
		if filler.Fill(filler.Size()+step) != nil {
			step /= 2
		}
	}
	return filler
}

func TestMeterSeesALostWriteOfItsOwnDeviceOnly(t *testing.T) {
	store := newStore(t)
	assert.Check(t, block.CheckGuard())
	device, meter := meteredDisk(t, store.Path("disk"))
	neighbour, neighbours := meteredDisk(t, store.Path("neighbour"))
	data := aligned(t, 1<<20)
	assert.Must(device.WriteAt(data, 0))(t)
	assert.Must(neighbour.WriteAt(data, 0))(t)
	assert.Equal(t, "whether a write is lost at first", assert.Must(meter.Lost())(t), false)

	fill(t, store)
	if _, err := device.WriteAt(data, 1<<20); err == nil {
		t.Fatal("a write to a hole has succeeded on a full store")
	}
	assert.Must(neighbour.WriteAt(data, 0))(t)
	assert.Equal(t, "whether a write is lost", assert.Must(meter.Lost())(t), true)
	assert.Equal(t, "whether the neighbour has lost one", assert.Must(neighbours.Lost())(t), false)
}

func TestUrgentlyWritesOnAFullStore(t *testing.T) {
	store := newStore(t)
	ballast := block.Ballast(store.Path("ballast"))
	assert.Check(t, ballast.Fill(8*quantity.MiB))
	fill(t, store)
	write := func(size int) func() error {
		return func() error { return os.WriteFile(store.Path("record"), make([]byte, size), 0o600) }
	}
	checkError(t, write(1<<20)(), unix.ENOSPC, "")
	assert.Check(t, block.Urgently(write(1<<20), ballast))
	if ballast.Size() < 4*quantity.MiB {
		t.Errorf("only %v of the ballast are left", ballast.Size())
	}
	checkError(t, block.Urgently(write(16<<20), ballast), unix.ENOSPC, "")
}

func TestBallastThatDoesNotFitTakesNothing(t *testing.T) {
	store := newStore(t)
	ballast := block.Ballast(store.Path("ballast"))
	assert.Check(t, ballast.Fill(quantity.MiB))
	before := freeBytes(t, store)
	checkError(t, ballast.Fill(quantity.GiB), unix.ENOSPC, "allocate")
	assert.Equal(t, "the ballast", ballast.Size(), quantity.MiB)
	assert.Equal(t, "the free space", freeBytes(t, store), before)
}

func TestTruncateFreesWhatWasAllocatedAndNotWritten(t *testing.T) {
	store := newStore(t)
	f := assert.Must(os.Create(store.Path("memory")))(t)
	defer f.Close()
	before := freeBytes(t, store)
	assert.Check(t, block.Allocate(f, 64*quantity.MiB))
	filler := fill(t, store)
	assert.Must(f.Write(make([]byte, 32<<20)))(t)
	assert.Check(t, f.Sync(), f.Truncate(32<<20))
	filler.Shed(quantity.GiB)
	assert.Equal(t, "the MiB in use", (before-freeBytes(t, store))>>20, 32)
}
