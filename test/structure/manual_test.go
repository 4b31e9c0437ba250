package structure

import (
	"go/ast"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// mention matches a test's name, any subtests, and the mark of a long test.
var mention = regexp.MustCompile("\\b(Test[A-Z]\\w*)[\\w/]*`?(\\s+\\(long\\))?")

// skips reports whether a statement is long(t) or calls t.Skip. A subtest that does so does not count.
func skips(statement ast.Stmt) (found bool) {
	ast.Inspect(statement, func(node ast.Node) bool {
		if name, ok := node.(*ast.Ident); ok && slices.Contains([]string{"long", "Skip"}, name.Name) {
			found = true
		}
		_, isSubtest := node.(*ast.FuncLit)
		return !isSubtest
	})
	return found
}

// goTests has an entry for each test, which is true if "make test" runs it.
func goTests(t *testing.T) map[string]bool {
	tests := map[string]bool{}
	for _, f := range sources(t) {
		for _, declaration := range f.Decls {
			function, ok := declaration.(*ast.FuncDecl)
			if !ok || !f.isTest() || function.Recv != nil || !strings.HasPrefix(function.Name.Name, "Test") {
				continue
			}
			runs := true
			switch path.Dir(f.path) {
			case "test/e2e":
				runs = !slices.ContainsFunc(function.Body.List, skips)
			case "test/controller", "test/kubernetes", "test/upgrade":
				runs = false
			}
			// If two tests share a name, the README cannot say which one it means.
			if other, ok := tests[function.Name.Name]; ok {
				runs = runs && other
			}
			tests[function.Name.Name] = runs
		}
	}
	return tests
}

func mentions(t *testing.T, page string) [][]string {
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	return mention.FindAllStringSubmatch(string(text), -1)
}

func TestReadmeMarksItsLongTests(t *testing.T) {
	tests := goTests(t)
	found := mentions(t, root+"/README.md")
	if len(found) == 0 {
		t.Fatal("the README names no test")
	}
	for _, match := range found {
		name, marked := match[1], match[2] != ""
		switch runs, exists := tests[name]; {
		case !exists:
			t.Errorf("the README names %s, which does not exist", name)
		case !runs && !marked:
			t.Errorf(`"make test" does not run %s, so the README must write "(long)" after it`, name)
		case runs && marked:
			t.Errorf(`the README calls %s long, but "make test" runs it`, name)
		}
	}
}

func TestManualNamesTestsThatExist(t *testing.T) {
	tests := goTests(t)
	pages, err := filepath.Glob(root + "/docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	for _, page := range append(pages, root+"/CONTRIBUTING.md") {
		for _, match := range mentions(t, page) {
			if _, exists := tests[match[1]]; !exists {
				t.Errorf("%s names %s, which does not exist", filepath.Base(page), match[1])
			}
		}
	}
}
