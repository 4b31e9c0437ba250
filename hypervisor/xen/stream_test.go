package xen

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
)

const testFrames = 1 << 20

func record(kind uint32, fields ...any) []byte {
	var body []byte
	for _, field := range fields {
		body, _ = binary.Append(body, binary.LittleEndian, field)
	}
	header, _ := binary.Append(nil, binary.LittleEndian, []uint32{kind, uint32(len(body))})
	return slices.Concat(header, body, make([]byte, -len(body)&7))
}

func pages(frames ...uint64) []byte { return record(pagesRecord, uint64(len(frames)), frames) }

func stream(records ...[]byte) []byte {
	start := append([]byte(streamStart+imageStart), make([]byte, imageHeaders-len(imageStart))...)
	return slices.Concat(start, slices.Concat(records...), record(endRecord), record(endRecord))
}

func check(text []byte) (savedDomain, error) {
	return checkStream(io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text))), testFrames)
}

var (
	someLeaves  = []leaf{{7, 0, [4]uint32{1, 2, 3, 4}}}
	soundStream = stream(
		record(cpuidRecord, someLeaves),
		record(frameListRecord, uint32(0), uint32(testFrames-1)),
		pages(0, 0xf<<60|testFrames-1),
		record(0x07, []byte("odd")),
	)
)

func TestSoundStreamGivesItsCPU(t *testing.T) {
	assert.Equal(t, "the leaves", assert.Must(check(soundStream))(t).cpuid, someLeaves)
}

func TestDamagedStreamsAreRefused(t *testing.T) {
	for i := range len(streamStart + imageStart) {
		flipped := slices.Clone(soundStream)
		flipped[i] ^= 1
		_, err := check(flipped)
		assert.Fails(t, err, "does not begin")
	}
	for i := range soundStream {
		_, err := check(soundStream[:i])
		assert.Fails(t, err, "cut short")
	}
	withoutEnd := stream()[:len(stream())-8]
	for want, text := range map[string][]byte{
		"frame 4294967295":   stream(record(frameListRecord, uint32(0), uint32(1<<32-1))),
		"frame 8589934592":   stream(pages(1, 1<<33)),
		"frame 1048576":      stream(pages(testFrames)),
		"that it counts":     stream(record(pagesRecord, uint64(2), uint64(0))),
		"pages that it":      stream(pages(make([]uint64, maxBatch+1)...)),
		"lists more than":    stream(slices.Repeat(pages(0), testFrames/maxBatch+2)),
		"hold no pages":      stream(slices.Repeat(record(0x07), maxOtherRecords+1)),
		"live migration":     stream(record(checkpoint)),
		"leaves of CPUID":    stream(record(cpuidRecord, make([]leaf, maxLeaves+1))),
		"record of 1342177":  stream([]byte{7, 0, 0, 0, 0, 0, 0, 8}),
		"libxl's record 0x3": slices.Concat(withoutEnd, record(3), record(endRecord)),
	} {
		_, err := check(text)
		assert.Fails(t, err, want)
		assert.Equal(t, "whether "+want+" counts as damage", errdefs.IsDataLoss(err), true)
	}
}

func checkAnyStream(t *testing.T, text []byte) {
	saved, err := check(text)
	if err != nil && !errdefs.IsDataLoss(err) || len(saved.cpuid) > maxLeaves {
		t.Fatalf("%q gives %d leaves and %v", text, len(saved.cpuid), err)
	}
	assert.Check(t, checkFeatures(saved.cpuid, saved.cpuid), checkVendor(saved.cpuid, saved.cpuid))
}

func TestMutatedStreams(t *testing.T) {
	random := rand.New(rand.NewPCG(17, 3))
	for range 5000 {
		text := slices.Clone(soundStream)
		for range 1 + random.IntN(3) {
			text[random.IntN(len(text))] = byte(random.Uint32())
		}
		checkAnyStream(t, text)
	}
}

func FuzzStream(f *testing.F) {
	f.Add(soundStream)
	f.Fuzz(checkAnyStream)
}

func TestAnotherCPUIsRefusedByName(t *testing.T) {
	vendor := func(name string) leaf {
		word := func(i int) uint32 { return binary.LittleEndian.Uint32([]byte(name[4*i:])) }
		return leaf{0, noSubleaf, [4]uint32{ebx: word(0), edx: word(1), ecx: word(2)}}
	}
	assert.Fails(t, checkVendor([]leaf{vendor("GenuineIntel")}, []leaf{vendor("AuthenticAMD")}), "GenuineIntel", "AuthenticAMD")

	newer := []leaf{{7, 0, [4]uint32{ebx: 1<<29 | 1<<5, ecx: 1<<3 | 1<<30}}, {0xd, 1, [4]uint32{eax: 1 << 3}}}
	older := []leaf{{7, 0, [4]uint32{ebx: 1 << 5}}}
	assert.Fails(t, checkFeatures(newer, older), `"sha pku cpuid(0x7,0).ecx[30] xsaves"`)
	assert.Check(t, checkFeatures(older, newer))
}

func TestBoundsFollowTheDomain(t *testing.T) {
	const mib, gib = quantity.MiB, quantity.GiB
	for _, peak := range []quantity.Bytes{256 * mib, 4 * gib, 500 * gib} {
		// A guest that has shrunk keeps its kernel and its tables, and PVH has a hole below 4 GiB.
		b := boundsFor(100*mib+peak/64, peak, 512*gib)
		if span := quantity.Bytes(b.frames) * 4096; span < peak+4*gib {
			t.Errorf("a guest with a peak of %v may span only %v", peak, span)
		}
	}
	hostile := boundsFor(256*mib, 64*quantity.TiB, 8*gib)
	if hostile.frames >= 1<<32 || hostile.memory > 200*mib || hostile.file > 400*mib {
		t.Errorf("a small guest that claims a peak of 64 TiB gets %+v", hostile)
	}
}

func TestHelperThatWaitsIsBoundedByItsCPUTime(t *testing.T) {
	b := bounds{memory: 1, file: 2, time: time.Minute}
	assert.Equal(t, "the terms", b.terms(0), "1 67108865 2 60 wall")
	b.waits = true
	assert.Equal(t, "the terms of a blank", b.terms(0), "1 67108865 2 60 cpu")
}
