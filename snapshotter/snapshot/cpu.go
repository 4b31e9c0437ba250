package snapshot

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/cpu"
)

// CPUFeatures names the instruction sets that processes on this node can use.
// Programs choose their code by these as they start, and never look again.
func CPUFeatures() (names []string) {
	for field, value := range reflect.ValueOf(cpu.X86).Fields() {
		if name, ok := strings.CutPrefix(field.Name, "Has"); ok && value.Bool() {
			names = append(names, strings.ToLower(name))
		}
	}
	return names
}

// CheckCPU fails if this node lacks a feature that the snapshot's node had.
func (m *Manifest) CheckCPU() error {
	have := CPUFeatures()
	present := func(name string) bool { return slices.Contains(have, name) }
	missing := slices.DeleteFunc(slices.Clone(m.Zone.CPUFeatures), present)
	if len(missing) > 0 {
		return fmt.Errorf("it was taken with CPU features that this node lacks: %.300q: %w",
			strings.Join(missing, " "), errdefs.ErrFailedPrecondition)
	}
	return nil
}
