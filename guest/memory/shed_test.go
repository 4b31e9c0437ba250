package memory

import (
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

// fakePages is one process, all of whose pages are on the swap disk.
type fakePages struct {
	mapped map[uint64]bool
	read   uint64
}

func (f *fakePages) readBack() uint64 { return f.read }

func (f *fakePages) droppable() map[region][]uint64 {
	found := map[region][]uint64{}
	for address := range f.mapped {
		r := region{1, address / regionSize * regionSize}
		found[r] = append(found[r], address)
	}
	return found
}

func (f *fakePages) drop(_ uint32, addresses []uint64) {
	for _, address := range addresses {
		delete(f.mapped, address)
	}
}

func (f *fakePages) anyMapped(_ uint32, addresses []uint64) bool {
	for _, address := range addresses {
		if f.mapped[address] {
			return true
		}
	}
	return false
}

// use reads the first size bytes.
func (f *fakePages) use(size uint64) {
	for address := uint64(0); address < size; address += pageSize {
		if !f.mapped[address] {
			f.mapped[address] = true
			f.read += pageSize
		}
	}
}

func (f *fakePages) size() uint64 { return uint64(len(f.mapped)) * pageSize }

// shedderOf returns a shedder whose workload has just read a heap of 64 MiB.
func shedderOf(t *testing.T) (*shedder, *fakePages) {
	pages := &fakePages{mapped: map[uint64]bool{}}
	s := &shedder{pages: pages, patience: shedPatience}
	pages.use(64 * mib)
	s.round(t.Context(), pages.size())
	assert.Equal(t, "what is mapped while the workload reads", pages.size(), 64*mib)
	return s, pages
}

func TestShedderDropsOnlyWhatIsNotInUse(t *testing.T) {
	s, pages := shedderOf(t)
	for range 100 {
		s.round(t.Context(), pages.size())
		pages.use(20 * mib)
	}
	assert.Equal(t, "what is mapped", pages.size(), 20*mib)
	if again := pages.read - 64*mib; again > 2*mib {
		t.Errorf("the workload has had to read %d bytes again", again)
	}
}

func TestShedderLeavesTheRequest(t *testing.T) {
	const request = 40 * mib
	s, pages := shedderOf(t)
	for range 10 {
		s.round(t.Context(), minus(pages.size(), request))
	}
	if size := pages.size(); size < request-mib || size > request+regionSize {
		t.Errorf("%d bytes are mapped, with a request of %d", size, request)
	}
}

func TestShedderLearnsToWaitForAWorkloadThatComesBack(t *testing.T) {
	s, pages := shedderOf(t)
	for range 3 {
		for pages.size() > 0 {
			s.round(t.Context(), pages.size())
		}
		pages.use(64 * mib)
		s.round(t.Context(), pages.size())
	}
	assert.Equal(t, "its patience", s.patience, 8*shedPatience)
}
