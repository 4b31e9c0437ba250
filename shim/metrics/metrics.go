// Package metrics turns the text of a zone's cgroup files into containerd's metrics.
package metrics

import (
	"math"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// These limit how much of a zone's report is read: the bytes of each file, and the devices in
// io.stat.
const maxFile, maxDevices = 16 << 10, 256

// Parse converts cgroup files, keyed by name, into metrics. It never fails: a value that is absent
// or malformed counts as zero.
func Parse(files map[string]string) *stats.Metrics {
	file := func(name string) string { return bounded(files[name]) }
	number := func(name string) uint64 { return parseUint(strings.TrimSpace(file(name))) }

	m := &stats.Metrics{
		Pids:         &stats.PidsStat{Current: number("pids.current"), Limit: number("pids.max")},
		CPU:          fill(&stats.CPUStat{}, file("cpu.stat"), "\n", " "),
		Memory:       fill(&stats.MemoryStat{}, file("memory.stat"), "\n", " "),
		MemoryEvents: fill(&stats.MemoryEvents{}, file("memory.events"), "\n", " "),
		Io:           &stats.IOStat{Usage: devices(file("io.stat")), PSI: pressure(file("io.pressure"))},
	}
	m.CPU.PSI = pressure(file("cpu.pressure"))
	m.Memory.PSI = pressure(file("memory.pressure"))
	m.Memory.Usage = number("memory.current")
	m.Memory.MaxUsage = number("memory.peak")
	m.Memory.UsageLimit = number("memory.max")
	// Pages that a snapshot wrote to the swap disk are reported as the container's memory, because
	// the container was never allowed to swap.
	paged := Paged(files)
	m.Memory.Usage += paged
	m.Memory.Anon += paged
	return m
}

// Paged returns how many bytes of a cgroup's memory are only on the swap disk.
func Paged(files map[string]string) uint64 {
	swapped := parseUint(strings.TrimSpace(bounded(files["memory.swap.current"])))
	cached := counter(bounded(files["memory.stat"]), "swapcached")
	return swapped - min(swapped, cached)
}

func bounded(file string) string { return file[:min(len(file), maxFile)] }

func counter(text, key string) uint64 {
	_, rest, _ := strings.Cut("\n"+text, "\n"+key+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return parseUint(value)
}

func parseUint(s string) uint64 {
	if s == "max" {
		return math.MaxUint64
	}
	n, _ := strconv.ParseUint(s, 10, 64)
	return n
}

// fill sets the fields of m from a list of keys and values. containerd's fields
// have the kernel's names.
func fill[M proto.Message](m M, text, between, within string) M {
	message := m.ProtoReflect()
	for pair := range strings.SplitSeq(text, between) {
		key, value, _ := strings.Cut(pair, within)
		switch field := message.Descriptor().Fields().ByName(protoreflect.Name(key)); {
		case field == nil:
		case field.Kind() == protoreflect.Uint64Kind:
			message.Set(field, protoreflect.ValueOfUint64(parseUint(value)))
		case field.Kind() == protoreflect.DoubleKind:
			// The value is a percentage. The range check also rejects NaN, which JSON cannot
			// encode.
			if f, _ := strconv.ParseFloat(value, 64); f >= 0 && f <= 100 {
				message.Set(field, protoreflect.ValueOfFloat64(f))
			}
		}
	}
	return m
}

func pressure(text string) *stats.PSIStats {
	psi := &stats.PSIStats{Some: &stats.PSIData{}, Full: &stats.PSIData{}}
	for line := range strings.SplitSeq(text, "\n") {
		switch kind, values, _ := strings.Cut(line, " "); kind {
		case "some":
			fill(psi.GetSome(), values, " ", "=")
		case "full":
			fill(psi.GetFull(), values, " ", "=")
		}
	}
	return psi
}

func devices(text string) (entries []*stats.IOEntry) {
	for line := range strings.SplitSeq(text, "\n") {
		device, values, _ := strings.Cut(line, " ")
		if major, minor, ok := strings.Cut(device, ":"); ok && len(entries) < maxDevices {
			entry := &stats.IOEntry{Major: parseUint(major), Minor: parseUint(minor)}
			entries = append(entries, fill(entry, values, " ", "="))
		}
	}
	return entries
}
