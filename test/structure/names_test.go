package structure

import (
	"go/ast"
	"path"
	"slices"
	"strings"
	"testing"
)

// owners lists the packages that may export a type under each word of the
// glossary. Where there are two, they describe the same thing.
var owners = map[string][]string{
	"Pod":      {"shim/pod"},
	"Zone":     {"shim/zone"},
	"Sandbox":  {"sandbox/api/v1alpha1"},
	"Store":    {"snapshotter/block"},
	"Snapshot": {"snapshotter/snapshot", "sandbox/api/v1alpha1"},
	"Grant":    {"capability"},
	"Frame":    {},
}

func TestGlossaryWordsNameOneType(t *testing.T) {
	for _, f := range sources(t) {
		if f.isTest() || ast.IsGenerated(f.File) {
			continue
		}
		for node := range ast.Preorder(f.File) {
			spec, ok := node.(*ast.TypeSpec)
			if !ok {
				continue
			}
			packages, reserved := owners[strings.TrimSuffix(spec.Name.Name, "s")]
			if reserved && !slices.Contains(packages, path.Dir(f.path)) {
				t.Errorf("%s declares the type %s, a word that docs/glossary.md gives to %v", f.path, spec.Name, packages)
			}
		}
	}
}
