package document

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

type part struct {
	Count int32 `yaml:"count"`
	On    bool  `yaml:"on"`
}

func (p *part) Check() *Fault {
	if p.Count < 1 {
		return At("count", "the value must be positive")
	}
	return nil
}

type thing struct {
	Text  string            `yaml:"text"`
	Env   map[string]string `yaml:"env"`
	Main  part              `yaml:"main"`
	Parts []part            `yaml:"parts"`
}

// head takes up the first three lines of a document.
const head = "apiVersion: v1\nkind: Thing\nmetadata: {name: t}\n"

func read(text string) (things []thing, err error) {
	add := func(o *Object[thing]) { things = append(things, *o.Spec) }
	err = Read([]byte(text), "default", Of("v1", "Thing", add))
	return things, err
}

func expect(t *testing.T, text string, want ...thing) {
	t.Helper()
	if got, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q gives %+v, %v; want %+v", text, got, err, want)
	}
}

func TestTextStaysAsItIsWritten(t *testing.T) {
	for _, word := range strings.Fields("no on Y true 1.10 1e3 0123 0x1F 1_000 .inf 12:30 2001-01-01 99999999999999999999") {
		text := fmt.Sprintf("%sspec: {text: %s, env: {%[2]s: %[2]s}}", head, word)
		expect(t, text, thing{Text: word, Env: map[string]string{word: word}})
	}
	expect(t, head+"spec: {env: {NULL: 'null'}}", thing{Env: map[string]string{"NULL": "null"}})
}

func TestBooleansOfYAML11(t *testing.T) {
	for word, want := range map[string]bool{"true": true, "yes": true, "On": true, "False": false, "no": false} {
		expect(t, head+"spec: {main: {count: 1, on: "+word+"}}", thing{Main: part{Count: 1, On: want}})
	}
}

func TestFilesAsTheyAreSaved(t *testing.T) {
	plain := head + "spec:\n  text: |\n    é\n    b\n"
	crlf := strings.ReplaceAll(plain, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(plain)
	json := `{"apiVersion":"v1","kind":"Thing","metadata":{"name":"t","finalizers":[],"creationTimestamp":null},` +
		`"spec":{"text":"\u00e9\nb\n"},"status":{"a":null}}`
	for _, text := range []string{plain, crlf, "\ufeff" + plain, little, big, json, "---\n---\n" + plain + "---\n"} {
		expect(t, text, thing{Text: "é\nb\n"})
	}
}

func TestEscapesOfJSON(t *testing.T) {
	const json = `{"apiVersion":"v1","kind":"Thing","metadata":{"name":"t"},"spec":{"text":"\ud83d\ude00 \/ \\/ \\ud83d \u00e9\""}}`
	expect(t, json, thing{Text: `😀 / \/ \ud83d é"`})
	expect(t, head+`spec: {text: '\/'}`, thing{Text: `\/`})
}

func TestAliasesReachAcrossDocuments(t *testing.T) {
	second := strings.Replace(head, "name: t", "name: u", 1)
	text := head + "spec: {main: &p {count: 2}}\n---\n" + second + "spec: {parts: [*p, *p]}"
	expect(t, text, thing{Main: part{Count: 2}}, thing{Parts: []part{{Count: 2}, {Count: 2}}})
}

func TestMergeKeys(t *testing.T) {
	const anchors = "status: [&a {a: a, b: a}, &b {b: b, c: b}, &nested {<<: *b, d: nested}]\n"
	for env, want := range map[string]map[string]string{
		"{<<: *a}":           {"a": "a", "b": "a"},
		"{<<: *a, b: own}":   {"a": "a", "b": "own"},
		"{b: own, <<: *a}":   {"a": "a", "b": "own"},
		"{<<: [*a, *b]}":     {"a": "a", "b": "a", "c": "b"},
		"{<<: *nested}":      {"b": "b", "c": "b", "d": "nested"},
		"{'<<': a, b: <<}":   {"<<": "a", "b": "<<"},
		"{<<: {a: written}}": {"a": "written"},
	} {
		expect(t, head+anchors+"spec: {env: "+env+"}", thing{Env: want})
	}
	expect(t, "&first\n"+head+"spec: {text: a}\n---\n<<: *first\nmetadata: {name: u}", thing{Text: "a"}, thing{Text: "a"})
}

func TestLists(t *testing.T) {
	const items = `
metadata: {resourceVersion: ""}
items:
- &first {apiVersion: v1, kind: Thing, metadata: {name: t, managedFields: [{}]}, spec: {text: a}}
- {<<: *first, metadata: {name: u}, spec: {text: b}}
`
	for _, kind := range []string{"List", "ThingList"} {
		expect(t, "apiVersion: v1\nkind: "+kind+items, thing{Text: "a"}, thing{Text: "b"})
	}
	for text, want := range map[string]string{
		items + "- *first":                          "Thing default/t is already defined",
		items + "- {kind: Other}":                   `line 6: kind: "Other" is not Thing`,
		items + "- {<<: *first, spec: {text: [a]}}": "line 6: spec.text: the value must not be a list",
		items + "items: []":                         "line 6: items: the field is already set on line 3",
		items + "item: []":                          "line 6: item: unknown field",
		"\nitems: a":                                "line 2: items: the value must be a list",
		"\nitems: []":                               "the file has no Thing",
	} {
		if _, err := read("kind: List" + text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v; want %s", text, err, want)
		}
	}
}

func TestLargeMappingsAreReadWhole(t *testing.T) {
	for _, size := range []int{batchSize, batchSize + 1, 1000} {
		for _, first := range []string{"first", "<<"} {
			env := map[string]string{first: "a"}
			pairs := []string{"'" + first + "': a"}
			for i := range size - 1 {
				env[fmt.Sprint(i)] = fmt.Sprint("v", i)
				pairs = append(pairs, fmt.Sprintf("%d: v%[1]d", i))
			}
			mapping := "{" + strings.Join(pairs, ", ") + "}"
			expect(t, head+"spec: {env: "+mapping+"}", thing{Env: env})
			if _, err := read(head + "spec: " + mapping); err == nil || !strings.Contains(err.Error(), "line 4: spec.0: unknown field") {
				t.Errorf("%d unknown fields give %v", size, err)
			}
		}
	}
}

func TestMistakesNameLineAndField(t *testing.T) {
	const unknown = "unknown field; the fields here are text, env, main, parts"
	for spec, want := range map[string]string{
		"{text: a, Text: b}":             "line 4: spec.Text: " + unknown,
		"{~: a}":                         "line 4: spec.~: " + unknown,
		"{'<<': {text: a}}":              "line 4: spec.<<: " + unknown,
		"{<<: a}":                        "line 4: <<: the value must be a mapping, or a list of mappings",
		"{<<: {size: 1}}":                "line 4: spec.size: " + unknown,
		"{<<: {text: a, text: b}}":       "line 4: spec.text: the field is already set on line 4",
		"{parts: [size: 1]}":             "line 4: spec.parts[0].size: unknown field; the fields here are count, on",
		"{text: a}\nspecs: {}":           "line 5: specs: unknown field; the fields here are apiVersion, kind, metadata, spec",
		"{text: a,\n text: b}":           "line 5: spec.text: the field is already set on line 4",
		"{[a]: b}":                       "line 4: spec: a key must not be a list or a mapping",
		"{text: [a]}":                    "line 4: spec.text: the value must not be a list",
		"{text: {a: b}}":                 "line 4: spec.text: the value must not be a mapping",
		"{env: secret}":                  "line 4: spec.env: the value must be a mapping",
		"{parts: a}":                     "line 4: spec.parts: the value must be a list",
		"{parts: []}":                    "line 4: spec.parts: the list is empty; fill it or leave it out",
		"{parts: [~]}":                   "line 4: spec.parts[0]: the field has no value",
		"{main: {count: 1.5}}":           "line 4: spec.main.count: the value must be a whole number, without quotes, that fits in int32",
		"{main: {count: 3000000000}}":    "line 4: spec.main.count: the value must be a whole number, without quotes, that fits in int32",
		"{main: {on: 1}}":                "line 4: spec.main.on: the value must be true or false",
		"{main: {}}":                     "line 4: spec.main.count: the value must be positive",
		"{parts: [count: 1,\ncount: 0]}": "line 5: spec.parts[1].count: the value must be positive",
		"{a: 1,\n b: 2}":                 "line 4: spec.a: " + unknown + "\nline 5: spec.b: " + unknown,
	} {
		if _, err := read(head + "spec: " + spec); err == nil || err.Error() != want {
			t.Errorf("%q gives %v; want %s", spec, err, want)
		}
	}
}

func TestFalseSpacesAreNamed(t *testing.T) {
	for _, spec := range []string{"spec:\n\ttext: a\n", "spec:\n  text:\u00a0a\n  env: {a: b}\n"} {
		if _, err := read(head + spec); err == nil || !strings.Contains(err.Error(), "line 5 has a tab or a no-break space") {
			t.Errorf("%q gives %v", spec, err)
		}
	}
}

func TestLimits(t *testing.T) {
	thousand := func(item string) string { return "[" + strings.Repeat(item+",", 1000) + "]" }
	long := strings.Repeat("a", 700_000)
	for want, text := range map[string]string{
		"larger than 1048576 bytes": "#" + strings.Repeat("a", MaxFile),
		"more than 100000 values":   "status: &a " + thousand("a") + "\nspec: " + thousand("*a"),
		"more than 32 levels":       "spec: &a [*a, *a]",
		"nested more than":          "spec: &a {<<: [*a, *a]}",
		"more than 16 MiB of text":  "status: &a " + long + "\nspec: " + thousand("*a"),
		"16 MiB":                    "status: &a " + long + "\nspec: " + thousand("{*a : b}"),
		"100000 values":             "status: [&a {a: b}, &b {<<: " + thousand("*a") + "}]\nspec: {<<: " + thousand("*b") + "}",
		"more than 10000 keys":      "spec: {env: {" + strings.Repeat("a: b,", maxKeys+1) + "}}",
	} {
		_, err := read(head + text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v; want one error with %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(head + "spec: {text: a, env: {a: b}, main: &p {count: 1, on: yes}, parts: [*p]}\n---\n")
	f.Add("kind: List\nitems: [&a {apiVersion: v1, kind: Thing, metadata: {name: t}, spec: {}}, {<<: *a, metadata: {name: u}}]")
	f.Fuzz(func(t *testing.T, text string) {
		things, err := read(text)
		if err == nil && len(things) == 0 {
			t.Error("a file without documents was accepted")
		}
		for _, thing := range things {
			for _, p := range thing.Parts {
				if fault := p.Check(); fault != nil {
					t.Errorf("accepted %+v: %v", thing, fault)
				}
			}
		}
	})
}
