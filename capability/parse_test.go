package capability

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func example(t testing.TB) string {
	text, err := os.ReadFile("../examples/capabilities/github.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func parse(t testing.TB, text string) File {
	t.Helper()
	file, err := Parse([]byte(text), "default")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// withSpec returns a Capability whose spec starts on line 5.
func withSpec(spec string) string {
	return "apiVersion: " + APIVersion + "\nkind: Capability\nmetadata: {name: c}\nspec:\n  " + strings.ReplaceAll(spec, "\n", "\n  ") + "\n"
}

func TestParseAsPeopleSaveIt(t *testing.T) {
	plain := example(t)
	want := parse(t, plain)
	got, _ := json.Marshal(want.Capabilities[1])
	if want := `{"namespace":"default","name":"database","spec":{"egress":[{"cidrs":["10.20.0.0/24","fd00:20::/64"],"ports":["5432"],"protocol":"TCP"}]}}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(plain, "\n", "\r\n"), "BOM": "\ufeff" + plain, "UTF-16": utf16,
		"files with a BOM, joined": "\ufeff" + strings.ReplaceAll(plain, "---\n", "---\n\ufeff"),
		"empty documents":          "---\n# nothing\n---\n" + plain + "---\n",
		"spellings":                strings.NewReplacer("api.github.com", "API.GitHub.com.", "GET", "get", "TCP", "tcp", "5432", `"5432"`, "fd00", "FD00").Replace(plain),
		"base64":                   strings.NewReplacer("stringData", "data", "replace-me", "cmVwbGFjZS1tZQ==").Replace(plain),
		"from kubectl":             strings.ReplaceAll(plain, "metadata:\n", "metadata:\n  creationTimestamp: null\n  labels: {a: b}\n  namespace: default\n"),
	} {
		if got, err := Parse([]byte(text), "default"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if got := parse(t, withSpec("egress: [hosts: ['*.Bücher.example']]")).Capabilities[0].Spec.Egress[0].Hosts[0]; got != "*.xn--bcher-kva.example" {
		t.Errorf("an international name is %q", got)
	}
}

func TestSecretsStayByteExact(t *testing.T) {
	const binary = "\xff\xfe\x00a\r\n\xef\xbb\xbf\x80"
	text := "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\ntype:\n" +
		"data: {binary: " + base64.StdEncoding.EncodeToString([]byte(binary)) + "}\n" +
		"stringData: {pin: 0123, word: no}\n"
	want := map[string][]byte{"binary": []byte(binary), "pin": []byte("0123"), "word": []byte("no")}
	if got := parse(t, text).Secrets[0].Data; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestParseNamesFieldAndLine(t *testing.T) {
	const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"
	for text, want := range map[string]string{
		withSpec("egres: []"): "line 5: spec.egres: unknown field",
		withSpec("egress:\n- hosts:\n  - a.test\n  - https://b.test"):        `line 8: spec.egress[0].hosts[1]: "https://b.test" is not a host name`,
		withSpec("egress:\n- hosts: [a.*.test]"):                             "line 6: spec.egress[0].hosts[0]:",
		withSpec("egress:\n- hosts: [10.0.0.1]"):                             "belongs in cidrs",
		withSpec("egress:\n- hosts: a.test"):                                 "line 6: spec.egress[0].hosts: the value must be a list",
		withSpec("egress:\n- cidrs: [10.0.0.5/24]"):                          "the network 10.0.0.0/24 or the address 10.0.0.5",
		withSpec("egress:\n- internet: true\n  ports: [0]"):                  "line 7: spec.egress[0].ports[0]:",
		withSpec("egress:\n- internet: true\n  ports: []"):                   "line 7: spec.egress[0].ports: the list is empty",
		withSpec("egress:\n- internet: maybe"):                               "line 6: spec.egress[0].internet: the value must be true or false",
		withSpec("egress:\n- ports: [80]"):                                   "line 6: spec.egress[0]: the entry needs hosts",
		withSpec("egress:\n- hosts: [a.test]\n  protocol: UDP"):              "line 7: spec.egress[0].protocol: UDP is not supported",
		withSpec("egress:\n- hosts: [a.test]\n  hosts: [b.test]"):            "line 7: spec.egress[0].hosts: the field is already set on line 6",
		withSpec("http:\n- hosts: [a.test]\n  rules:\n  - paths:\n# - /a"):   "line 8: spec.http[0].rules[0].paths: the field has no value",
		withSpec("http:\n- hosts: [a.test]\n  rules: [paths: [/**/a]]"):      "line 7: spec.http[0].rules[0].paths[0]:",
		withSpec("http:\n- hosts: [a.test]\n  rules: [methods: [TRACE]]"):    "TRACE is not supported",
		withSpec("http:\n- hosts: [a.test]\n  credential: {header: A}"):      "line 7: spec.http[0].credential.secretKeyRef:",
		withSpec("{}") + "---\n" + withSpec("{}"):                            "line 7: metadata.name: Capability default/c is already defined on line 1",
		strings.Replace(withSpec("{}"), "name: c", "name: ../c", 1):          "line 3: metadata.name:",
		strings.Replace(withSpec("{}"), "v1alpha1", "v2", 1):                 "line 1: apiVersion:",
		secret + "data: {k: hunter2!}":                                       "line 4: data.k: the value is not base64",
		secret + "stringData: hunter2":                                       "line 4: stringData: the value must be a mapping",
		secret + "data: {k: [1, 2]}":                                         "line 4: data.k: the value must not be a list or a mapping",
		withSpec("egress: [{internet: true, ports: [{first: 0, last: 9}]}]"): "line 5: spec.egress[0].ports[0]: the value must not be",
		withSpec("egress: [cidrs: [{}]]"):                                    "line 5: spec.egress[0].cidrs[0]: the value must not be",
		"kind: Pod":                                                          `line 1: kind: "Pod" is not Capability or Secret`,
		"a: b\n\tc: d":                                                       "line 2",
		"# nothing":                                                          "no Capability",
	} {
		if _, err := Parse([]byte(text), "default"); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%q) = %v, want an error with %q", text, err, want)
		}
	}
}

func TestAliasesAreBounded(t *testing.T) {
	many := func(item string) string { return "[" + strings.Repeat(item+",", 1000) + "]" }
	text := "status: [&p " + many("/a") + ", &r " + many("{paths: *p}") + "]\n" + withSpec("http: "+many("{hosts: [a.test], rules: *r}"))
	if _, err := Parse([]byte(text), "default"); err == nil || !strings.Contains(err.Error(), "more than") {
		t.Errorf("got %v", err)
	}
}

func TestAnyUnknownFieldIsNamed(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for range 200 {
		lines := strings.Split(example(t), "\n")
		i, key := random.IntN(len(lines)), fmt.Sprintf("k%x", random.Uint32())
		before, after, ok := strings.Cut(lines[i], ":")
		name := strings.TrimLeft(before, " -")
		if !ok || name == "token" || name == "kind" || name == "apiVersion" || name == "metadata" {
			continue
		}
		lines[i] = strings.TrimSuffix(before, name) + key + ":" + after
		_, err := Parse([]byte(strings.Join(lines, "\n")), "default")
		if err == nil || !strings.Contains(err.Error(), key) || !strings.Contains(err.Error(), fmt.Sprintf("line %d:", i+1)) {
			t.Fatalf("with %q on line %d: %v", lines[i], i+1, err)
		}
	}
}

// The catalog keeps an accepted capability as JSON, so it must survive that unchanged.
func FuzzParse(f *testing.F) {
	f.Add(example(f))
	f.Add(withSpec("egress: [{internet: true, ports: [1-9]}]\ningress: [cidrs: ['::1']]"))
	f.Fuzz(func(t *testing.T, text string) {
		file, _ := Parse([]byte(text), "default")
		for _, c := range file.Capabilities {
			var again Capability
			stored, _ := json.Marshal(c)
			if err := json.Unmarshal(stored, &again); err != nil || !reflect.DeepEqual(c, again) || CheckName(c.Name.Name) != nil {
				t.Errorf("%+v has become %+v, %v", c, again, err)
			}
		}
	})
}

func FuzzParseGrant(f *testing.F) {
	for _, seed := range []string{"a", "a@*.Example.com.", "a@10.0.0.0/8", "a@::1", "a@", "@b", "a@b@c", "a@b,c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		g, err := ParseGrant(text)
		if err != nil {
			return
		}
		if again, err := ParseGrant(g.String()); again != g || err != nil || strings.Contains(g.String(), ",") || g.Narrowed() != strings.Contains(text, "@") {
			t.Errorf("%q gives %v, and then %v, %v", text, g, again, err)
		}
	})
}
