// Package document reads files of objects in the manner of Kubernetes, as people
// write them. An error has the line and the field of each mistake.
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
)

// MaxFile bounds what Read reads.
const MaxFile = 1 << 20

// A Fault is a mistake in one field of an object, or in the whole for "".
type Fault struct{ Field, Text string }

// At returns a Fault.
func At(field, format string, args ...any) *Fault { return &Fault{field, fmt.Sprintf(format, args...)} }

func (f *Fault) Error() string { return strings.TrimPrefix(f.Field+": "+f.Text, ": ") }

// Checked is an object with rules that span its fields.
type Checked interface{ Check() *Fault }

var validName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`)

// IsName reports whether an object or a namespace may have a name, which becomes a file's.
func IsName(name string) bool { return len(name) <= 200 && validName.MatchString(name) }

// CheckName is IsName with an error.
func CheckName(name string) error {
	if !IsName(name) {
		return fmt.Errorf("%.60q is not a name of up to 200 lower-case letters, digits, dots and dashes: %w", name, errdefs.ErrInvalidArgument)
	}
	return nil
}

// Header is embedded in each type of document.
type Header struct {
	APIVersion Ignored  `json:"apiVersion"`
	Kind       Ignored  `json:"kind"`
	Metadata   Metadata `json:"metadata"`
}

func (h *Header) header() *Header { return h }

// Metadata accepts what "kubectl get" adds.
type Metadata struct {
	Name              string  `json:"name"`
	Namespace         string  `json:"namespace"`
	Labels            Ignored `json:"labels"`
	Annotations       Ignored `json:"annotations"`
	Finalizers        Ignored `json:"finalizers"`
	UID               Ignored `json:"uid"`
	Generation        Ignored `json:"generation"`
	ResourceVersion   Ignored `json:"resourceVersion"`
	CreationTimestamp Ignored `json:"creationTimestamp"`
}

// Check implements Checked.
func (m *Metadata) Check() *Fault {
	if err := CheckName(m.Name); err != nil {
		return At("name", "%v", err)
	}
	if err := CheckName(m.Namespace); err != nil && m.Namespace != "" {
		return At("namespace", "%v", err)
	}
	return nil
}

// Object is a document with a spec.
type Object[Spec any] struct {
	Header
	Spec   *Spec   `json:"spec"`
	Status Ignored `json:"status"`
}

// Check implements Checked.
func (o *Object[Spec]) Check() *Fault {
	if o.Spec == nil {
		return At("spec", "it is required")
	}
	return nil
}

type headed interface{ header() *Header }

// Kind says how to read one kind of document.
type Kind struct {
	apiVersion, name string
	make             func() headed
	add              func(headed)
}

// Of returns a Kind whose sound documents go to add.
func Of[T any, P interface {
	*T
	headed
}](apiVersion, kind string, add func(P)) Kind {
	return Kind{apiVersion, kind, func() headed { return P(new(T)) }, func(h headed) { add(h.(P)) }}
}

// Read reads YAML documents. Those that name no namespace get the given one.
func Read(text []byte, namespace string, kinds ...Kind) error {
	if len(text) > MaxFile {
		return fmt.Errorf("the file is above %d bytes: %w", MaxFile, errdefs.ErrInvalidArgument)
	}
	// Files that were joined may each have brought a byte order mark.
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n"))
	d, lines := &decoder{}, map[string]int{}
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			d.faults = append(d.faults, err)
			break
		}
		root := document.Content[0]
		if root.ShortTag() == "!!null" {
			continue // Comments alone, or a last separator.
		}
		kind, object := d.document(root, kinds)
		if object == nil {
			continue
		}
		m := &object.header().Metadata
		m.Namespace = cmp.Or(m.Namespace, namespace)
		if name := kind.name + " " + m.Namespace + "/" + m.Name; lines[name] != 0 {
			d.fail(root, "metadata.name", "%s is on line %d already", name, lines[name])
		} else {
			lines[name] = root.Line
			kind.add(object)
		}
	}
	if len(d.faults)+len(lines) == 0 {
		return fmt.Errorf("the file has no %s: %w", list(kinds, " and no "), errdefs.ErrInvalidArgument)
	}
	return errors.Join(d.faults...)
}

func list(kinds []Kind, separator string) string {
	var names []string
	for _, kind := range kinds {
		names = append(names, kind.name)
	}
	return strings.Join(names, separator)
}

// document returns nil for one that has a mistake, or comes after one.
func (d *decoder) document(root *yaml.Node, kinds []Kind) (Kind, headed) {
	if !d.is(root, "the document", yaml.MappingNode) {
		return Kind{}, nil
	}
	// member returns the root itself, which has no text, for an absent key.
	member := func(key string) *yaml.Node {
		for pair := range slices.Chunk(root.Content, 2) {
			if pair[0].Value == key {
				return pair[1]
			}
		}
		return root
	}
	kind, version := member("kind"), member("apiVersion")
	switch i := slices.IndexFunc(kinds, func(k Kind) bool { return k.name == kind.Value }); {
	case i < 0:
		d.fail(kind, "kind", "%.60q is not %s", kind.Value, list(kinds, " or "))
	case version.Value != kinds[i].apiVersion:
		d.fail(version, "apiVersion", "this release reads a %s of %s, not of %.60q", kind.Value, kinds[i].apiVersion, version.Value)
	case member("metadata") == root:
		d.fail(root, "metadata.name", "it is required")
	default:
		object := kinds[i].make()
		if d.decode(root, "", reflect.ValueOf(object).Elem()); len(d.faults) == 0 {
			return kinds[i], object
		}
	}
	return Kind{}, nil
}
