// Package structure tests the shape of the source tree: what may import what,
// and which words have one meaning.
package structure

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/edera-shim/edera/"
)

// order lists the top-level folders. A package may import from its own folder
// and from the rows below it.
var order = [][]string{
	{"test", "examples"},
	{"cmd"},
	{"packaging"},
	{"sandbox"},
	{"node"},
	{"shim"},
	{"host"},
	{"snapshotter", "capability"},
	{"hypervisor"},
	{"guest"},
	{"proto", "internal"},
}

// sourceFile is a parsed Go file, with its path relative to the root.
type sourceFile struct {
	*ast.File
	path string
}

// isTest is true of tests, and of the packages that only tests use.
func (f sourceFile) isTest() bool {
	return strings.HasSuffix(f.path, "_test.go") || strings.HasSuffix(path.Dir(f.path), "test")
}

// ownImports lists the imports from this module, relative to its root.
func (f sourceFile) ownImports() (paths []string) {
	for _, spec := range f.Imports {
		if imported, ok := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ok {
			paths = append(paths, imported)
		}
	}
	return paths
}

// sources parses every Go file, whatever its build tags.
func sources(t *testing.T) (files []sourceFile) {
	t.Helper()
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", "bin", "dist", "artifacts", "node_modules"}, entry.Name()) {
			return fs.SkipDir
		}
		if filepath.Ext(name) != ".go" {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments|parser.SkipObjectResolution)
		files = append(files, sourceFile{file, strings.TrimPrefix(name, root+"/")})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func topFolder(name string) string {
	top, _, _ := strings.Cut(name, "/")
	return top
}

func row(folder string) int {
	return slices.IndexFunc(order, func(folders []string) bool { return slices.Contains(folders, folder) })
}

// forbidden says why a file may not import a package, or returns "" if it may.
func forbidden(f sourceFile, imported string) string {
	from, to := topFolder(f.path), topFolder(imported)
	leaf := row(from) == len(order)-1
	switch {
	case row(from) < 0:
		return "its folder has no place in the order"
	case leaf && !f.isTest():
		return "proto and internal import nothing else of ours"
	case imported == "hypervisor/xen" && path.Dir(f.path) != "hypervisor/native":
		return "only hypervisor/native opens Xen"
	case from == to:
		return ""
	case to == "guest" && from != "cmd" && from != "test" && !f.isTest():
		return "the host runs none of the guest's code"
	case row(to) <= row(from):
		return to + " is not below " + from
	}
	return ""
}

func TestImportOrder(t *testing.T) {
	for _, f := range sources(t) {
		for _, imported := range f.ownImports() {
			if why := forbidden(f, imported); why != "" {
				t.Errorf("%s imports %s, but %s", f.path, imported, why)
			}
		}
	}
}

// linked returns those packages of some programs that match a pattern.
func linked(t *testing.T, programs, pattern string) []string {
	t.Helper()
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", root+"/"+programs).Output()
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile("(?m)^("+pattern+")$").FindAllString(string(packages), -1)
}

// Every zone, and every saved one, holds a copy of edera-init.
func TestInitStaysSmall(t *testing.T) {
	if found := linked(t, "cmd/edera-init", `k8s\.io/.*|github\.com/containerd/containerd/.*|net/http`); len(found) > 0 {
		t.Errorf("edera-init links %s", found)
	}
}

// A package of fakes is under test/, or has a name that ends in "test".
func TestNoFakeShips(t *testing.T) {
	if found := linked(t, "cmd/...", regexp.QuoteMeta(module)+`(test/.*|.*test|internal/assert)`); len(found) > 0 {
		t.Errorf("the programs link %s", found)
	}
}
