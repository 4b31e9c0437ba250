package v1alpha1

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/document"
)

func fieldPaths(t reflect.Type, prefix string) (paths []string) {
	for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	for field := range t.Fields() {
		if tag := field.Tag.Get("json"); tag != "" {
			paths = append(append(paths, prefix+tag), fieldPaths(field.Type, prefix+tag+".")...)
		}
	}
	return paths
}

func TestCapabilityHasTheSchemaOfANode(t *testing.T) {
	if ours, theirs := fieldPaths(reflect.TypeFor[CapabilitySpec](), ""), fieldPaths(reflect.TypeFor[capability.Spec](), ""); !slices.Equal(ours, theirs) {
		t.Errorf("the resource has %q, and a node %q", ours, theirs)
	}
	text, err := os.ReadFile("../../../examples/capabilities/github.yaml")
	if err != nil {
		t.Fatal(err)
	}
	file, _ := capability.Parse(text, "default")
	for i, text := range strings.Split(string(text), "---\n")[1:] {
		var c Capability
		err := yaml.UnmarshalStrict([]byte(text), &c)
		c.Namespace = "default"
		if parsed, failure := c.Parse(); err != nil || !reflect.DeepEqual(parsed, file.Capabilities[i]) {
			t.Errorf("%s becomes %+v: %v, %v", c.Name, parsed, err, failure)
		}
	}
}

// Files are decoded by the yaml tags, and resources by the json tags.
func TestYAMLAndJSONNamesAgree(t *testing.T) {
	var compare func(reflect.Type)
	compare = func(object reflect.Type) {
		for object.Kind() == reflect.Slice || object.Kind() == reflect.Pointer {
			object = object.Elem()
		}
		if object.Kind() != reflect.Struct {
			return
		}
		for field := range object.Fields() {
			want := strings.NewReplacer(",omitempty", "", ",omitzero", "").Replace(field.Tag.Get("json"))
			if got := field.Tag.Get("yaml"); got != want {
				t.Errorf("%v.%s has the yaml tag %q, want %q", object, field.Name, got, want)
			}
			compare(field.Type)
		}
	}
	compare(reflect.TypeFor[SandboxTemplateSpec]())
	compare(reflect.TypeFor[capability.Spec]())
}

func readTemplate(text string) (spec SandboxTemplateSpec, err error) {
	err = document.Read([]byte(text), "default", document.Of(GroupVersion.String(), "SandboxTemplate", func(d *document.Object[SandboxTemplateSpec]) { spec = *d.Spec }))
	return spec, err
}

func TestTemplateMistakesAreNamed(t *testing.T) {
	for spec, want := range map[string]string{
		"cpus: 2":                      "line 2: spec.image: the field is required",
		"image: a, cpus: two":          "spec.cpus: the value must be a whole number",
		"image: a, memory: {limit: 1}": `spec.memory.limit: "1" is 1 bytes`,
		"image: a, memory: {request: 2Gi, limit: 1Gi}": "spec.memory.request: the request is above the limit",
		"image: a, capabilities: {default: [A]}":       "spec.capabilities.default:",
		"image: a, files: [{path: a/}]":                "spec.files[0].path:",
		"image: a, virtBackend: hvm":                   "neither pv nor pvh",
	} {
		if _, err := readTemplate(fmt.Sprintf("{apiVersion: %v, kind: SandboxTemplate, metadata: {name: t},\n spec: {%s}}", GroupVersion, spec)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("{%s} gives %v, want %q", spec, err, want)
		}
	}
}

func FuzzTemplate(f *testing.F) {
	text, err := os.ReadFile("../../../examples/agent/template.yaml")
	if _, failure := readTemplate(string(text)); err != nil || failure != nil {
		f.Fatal(err, failure)
	}
	f.Add(string(text))
	f.Fuzz(func(t *testing.T, text string) {
		spec, _ := readTemplate(text)
		if request, limit := spec.Memory.Bytes(); request > limit || limit < minLimit {
			t.Errorf("the request is %v, and the limit %v", request, limit)
		}
	})
}
