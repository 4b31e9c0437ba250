package xen

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
)

// A leaf is one answer of the CPUID instruction, laid out as Xen's xen_cpuid_leaf_t.
type leaf struct {
	Leaf, Subleaf uint32
	Registers     [4]uint32
}

// noSubleaf marks a leaf that has only one answer.
const noSubleaf = 0xffffffff

const (
	eax = iota
	ebx
	ecx
	edx
)

// featureWords lists the registers whose bits are features that a kernel or a program may have
// chosen its code by. It names those that machines of the last decade differ in.
var featureWords = []struct {
	leaf, subleaf uint32
	register      int
	names         map[int]string
}{
	{1, noSubleaf, ecx, map[int]string{
		1: "pclmulqdq", 12: "fma", 17: "pcid", 20: "sse4_2", 22: "movbe", 25: "aes", 26: "xsave", 28: "avx",
		29: "f16c", 30: "rdrand",
	}},
	{1, noSubleaf, edx, nil},
	{7, 0, ebx, map[int]string{
		0: "fsgsbase", 3: "bmi1", 4: "hle", 5: "avx2", 8: "bmi2", 9: "erms", 11: "rtm", 16: "avx512f",
		18: "rdseed", 19: "adx", 23: "clflushopt", 24: "clwb", 29: "sha",
	}},
	{7, 0, ecx, map[int]string{3: "pku", 8: "gfni", 9: "vaes", 10: "vpclmulqdq", 22: "rdpid"}},
	{7, 0, edx, map[int]string{4: "fsrm", 10: "md_clear", 14: "serialize", 26: "ibrs", 31: "ssbd"}},
	{7, 1, eax, map[int]string{4: "avx_vnni", 5: "avx512_bf16"}},
	{7, 1, edx, nil},
	{7, 2, edx, nil},
	{0xd, 0, eax, nil},
	{0xd, 1, eax, map[int]string{0: "xsaveopt", 1: "xsavec", 2: "xgetbv1", 3: "xsaves"}},
	{0x80000001, noSubleaf, ecx, map[int]string{5: "lzcnt", 6: "sse4a"}},
	{0x80000001, noSubleaf, edx, map[int]string{27: "rdtscp"}},
	{0x80000008, noSubleaf, ebx, nil},
}

func registersOf(leaves []leaf, number, subleaf uint32) [4]uint32 {
	for _, l := range leaves {
		if l.Leaf == number && l.Subleaf == subleaf {
			return l.Registers
		}
	}
	return [4]uint32{}
}

func vendorOf(leaves []leaf) string {
	r := registersOf(leaves, 0, noSubleaf)
	text, _ := binary.Append(nil, binary.LittleEndian, []uint32{r[ebx], r[edx], r[ecx]}) // Numbers always encode.
	return string(text)
}

// checkVendor fails if a guest has run on another maker's CPU. Xen would not object.
func checkVendor(saved, host []leaf) error {
	if was, is := vendorOf(saved), vendorOf(host); was != is {
		return fmt.Errorf("it was taken on a CPU by %q, and this node's is by %q: %w",
			was, is, errdefs.ErrFailedPrecondition)
	}
	return nil
}

// checkFeatures fails if a restored domain has lost a feature. Xen hides from it, without an
// error, whatever the host lacks.
func checkFeatures(saved, restored []leaf) error {
	var lost []string
	for _, word := range featureWords {
		had := registersOf(saved, word.leaf, word.subleaf)[word.register]
		has := registersOf(restored, word.leaf, word.subleaf)[word.register]
		for bit := range 32 {
			if (had&^has)>>bit&1 == 0 {
				continue
			}
			name, known := word.names[bit]
			if !known {
				name = fmt.Sprintf("cpuid(%#x,%d).e%cx[%d]", word.leaf, word.subleaf%noSubleaf, 'a'+word.register, bit)
			}
			lost = append(lost, name)
		}
	}
	if len(lost) > 0 {
		return fmt.Errorf("it was taken with CPU features that this node lacks: %.300q: %w",
			strings.Join(lost, " "), errdefs.ErrFailedPrecondition)
	}
	return nil
}
