// Package document reads YAML files of Kubernetes-style objects. An error names
// the line and the field of each mistake.
//
// The YAML library does the decoding, so each field of a document's type needs a yaml tag.
package document

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFile is the size in bytes of the largest file that Read accepts.
const MaxFile = 1 << 20

var validName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`)

// IsName reports whether name is valid for an object or a namespace. A valid name is safe as a file name.
func IsName(name string) bool { return len(name) <= 200 && validName.MatchString(name) }

// CheckName returns an error if name is not valid for an object or a namespace.
func CheckName(name string) error {
	if !IsName(name) {
		return fmt.Errorf("%.60q is not a name of up to 200 lower-case letters, digits, dots and dashes: %w",
			name, errdefs.ErrInvalidArgument)
	}
	return nil
}

// alwaysIgnored lists the fields that "kubectl get" prints and that mean nothing here.
var alwaysIgnored = []string{
	"metadata.labels", "metadata.annotations", "metadata.finalizers", "metadata.uid",
	"metadata.generation", "metadata.resourceVersion", "metadata.creationTimestamp",
	"metadata.managedFields", "metadata.ownerReferences", "metadata.selfLink", "status",
}

// Header has the fields that all documents share. Each type of document embeds it inline.
type Header struct {
	APIVersion string   `yaml:"apiVersion"`
	Kind       string   `yaml:"kind"`
	Metadata   Metadata `yaml:"metadata"`
}

func (h *Header) header() *Header { return h }

// Metadata identifies an object.
type Metadata struct {
	Name      string `yaml:"name"`
	Namespace string `yaml:"namespace"`
}

// Check implements Checked.
func (m *Metadata) Check() *Fault {
	if err := CheckName(m.Name); err != nil {
		return At("name", "%v", err)
	}
	if m.Namespace == "" {
		return nil
	}
	if err := CheckName(m.Namespace); err != nil {
		return At("namespace", "%v", err)
	}
	return nil
}

// Object is a document with a spec.
type Object[Spec any] struct {
	Header `yaml:",inline"`
	Spec   *Spec `yaml:"spec"`
}

// Check implements Checked.
func (o *Object[Spec]) Check() *Fault {
	if o.Spec == nil {
		return At("spec", "the field is required")
	}
	return nil
}

// headed is a pointer to a type that embeds Header.
type headed interface{ header() *Header }

// Kind says how to read one kind of document.
type Kind struct {
	apiVersion string
	name       string
	ignored    []string
	newObject  func() headed
	add        func(headed)
}

// Of returns a Kind that passes each valid document to add. The documents may
// also have the ignored fields, with any value.
func Of[T any, P interface {
	*T
	headed
}](apiVersion, kind string, add func(P), ignored ...string) Kind {
	return Kind{
		apiVersion: apiVersion,
		name:       kind,
		ignored:    slices.Concat(alwaysIgnored, ignored),
		newObject:  func() headed { return P(new(T)) },
		add:        func(h headed) { add(h.(P)) },
	}
}

// Read reads the documents of a file, including those within a List. A document that names no
// namespace gets the given one. After an error, the caller must discard the documents that it has received.
func Read(data []byte, namespace string, kinds ...Kind) error {
	if len(data) > MaxFile {
		return fmt.Errorf("the file is larger than %d bytes: %w", MaxFile, errdefs.ErrInvalidArgument)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return err
	}
	// YAML allows a byte order mark before each document, as in joined files, but the library does not.
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n"))
	text = jsonAsYAML(text)

	r := &reader{kinds: kinds, namespace: namespace, seen: map[string]int{}}
	r.expander.report = &r.report
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	visit := visitor(r.read)
	for !r.stopped {
		err := decoder.Decode(&visit)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return errors.Join(append(r.faults, err, falseSpaceHint(text))...)
		}
	}
	if len(r.faults) == 0 && len(r.seen) == 0 {
		return fmt.Errorf("the file has no %s: %w", r.kindNames(" and no "), errdefs.ErrInvalidArgument)
	}
	return errors.Join(r.faults...)
}

// A reader reads the documents of one file.
type reader struct {
	report
	expander  expander
	kinds     []Kind
	namespace string
	// seen has the line of each valid object, by its kind, namespace and name.
	seen map[string]int
}

func (r *reader) read(s source) {
	before := r.count
	root := r.expander.expand(s.root, 0)
	if r.count == before {
		r.readExpanded(s, root)
	}
}

// readExpanded reads an object or a list. root is the expanded document of s, or a part of it.
func (r *reader) readExpanded(s source, root *yaml.Node) {
	if r.isList(root) {
		for _, item := range r.itemsOf(root) {
			r.readExpanded(s, item)
		}
		return
	}
	kind, ok := r.kindOf(root)
	if !ok {
		return
	}
	object, ok := r.decode(s, root, kind)
	if !ok {
		return
	}
	metadata := &object.header().Metadata
	metadata.Namespace = cmp.Or(metadata.Namespace, r.namespace)
	id := kind.name + " " + metadata.Namespace + "/" + metadata.Name
	if line, ok := r.seen[id]; ok {
		r.add(root.Line, "metadata.name", "%s is already defined on line %d", id, line)
		return
	}
	r.seen[id] = root.Line
	kind.add(object)
}

// decode stops after the first step that finds a mistake, because later steps would only report its consequences.
func (r *reader) decode(s source, root *yaml.Node, kind Kind) (object headed, ok bool) {
	before := r.count
	o := newOutline(root, kind.ignored, &r.report)
	if r.count > before {
		return nil, false
	}
	object = kind.newObject()
	s.decode(o, object)
	if r.count > before {
		return nil, false
	}
	o.reportBlanks()
	if r.count > before {
		return nil, false
	}
	r.check(reflect.ValueOf(object), "", o.lines())
	return object, r.count == before
}

// kindOf returns the kind of a document, or reports what is wrong with its header.
func (r *reader) kindOf(root *yaml.Node) (Kind, bool) {
	if root.Kind != yaml.MappingNode {
		r.add(root.Line, "", "the document must be a mapping")
		return Kind{}, false
	}
	kind := member(root, "kind")
	version := member(root, "apiVersion")
	i := slices.IndexFunc(r.kinds, func(k Kind) bool { return k.name == kind.Value })
	switch {
	case i < 0:
		r.add(kind.Line, "kind", "%.60q is not %s", kind.Value, r.kindNames(" or "))
	case version.Value != r.kinds[i].apiVersion:
		r.add(version.Line, "apiVersion", "a %s must have %s, not %.60q",
			kind.Value, r.kinds[i].apiVersion, version.Value)
	case member(root, "metadata").Kind == 0:
		r.add(root.Line, "metadata.name", "the field is required")
	default:
		return r.kinds[i], true
	}
	return Kind{}, false
}

// member returns the value of a key. For an absent key, it returns a node that has only the mapping's line.
func member(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	return &yaml.Node{Line: mapping.Line}
}

func (r *reader) kindNames(separator string) string {
	var names []string
	for _, kind := range r.kinds {
		names = append(names, kind.name)
	}
	return strings.Join(names, separator)
}
