package capability

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/containerd/errdefs"
	"go.yaml.in/yaml/v3"
)

// MaxFile bounds what Parse reads.
const MaxFile = 1 << 20

// File is what a file of YAML documents has.
type File struct {
	Capabilities []Capability
	Secrets      []Secret
}

// Names lists the file's objects.
func (f *File) Names() (names []Name) {
	for _, c := range f.Capabilities {
		names = append(names, c.Name)
	}
	for _, secret := range f.Secrets {
		names = append(names, secret.Name)
	}
	return names
}

type header struct {
	APIVersion ignored  `json:"apiVersion"`
	Kind       ignored  `json:"kind"`
	Metadata   metadata `json:"metadata"`
}

// metadata accepts what "kubectl get" adds.
type metadata struct {
	Name              string  `json:"name"`
	Namespace         string  `json:"namespace"`
	Labels            ignored `json:"labels"`
	Annotations       ignored `json:"annotations"`
	UID               ignored `json:"uid"`
	Generation        ignored `json:"generation"`
	ResourceVersion   ignored `json:"resourceVersion"`
	CreationTimestamp ignored `json:"creationTimestamp"`
}

func (m *metadata) check() *fault {
	if err := CheckName(m.Name); err != nil {
		return &fault{"name", err.Error()}
	}
	if err := CheckName(m.Namespace); err != nil && m.Namespace != "" {
		return &fault{"namespace", err.Error()}
	}
	return nil
}

type capabilityDocument struct {
	header
	Spec   *Spec   `json:"spec"`
	Status ignored `json:"status"`
}

func (c *capabilityDocument) check() *fault {
	if c.Spec == nil {
		return &fault{"spec", "it is required"}
	}
	return nil
}

type secretDocument struct {
	header
	Type       ignored            `json:"type"`
	Data       map[string]encoded `json:"data"`
	StringData map[string]string  `json:"stringData"`
}

type encoded []byte

func (e *encoded) UnmarshalText(text []byte) (err error) {
	if *e, err = base64.StdEncoding.AppendDecode(nil, text); err != nil {
		return errors.New("it is not base64; plain text belongs in stringData")
	}
	return nil
}

// Parse reads Capabilities and Secrets. Those that name no namespace get the
// given one. An error has the line and the field of each mistake.
func Parse(text []byte, namespace string) (file File, err error) {
	if len(text) > MaxFile {
		return File{}, fmt.Errorf("the file is above %d bytes: %w", MaxFile, errdefs.ErrInvalidArgument)
	}
	// Files that were joined may each have brought a byte order mark.
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n"))
	d := &decoder{}
	lines := map[string]int{}
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			d.faults = append(d.faults, err)
			break
		}
		root, before := document.Content[0], len(d.faults)
		if root.ShortTag() == "!!null" {
			continue // Comments alone, or a last separator.
		}
		switch object := file.add(d, root, namespace); {
		case len(d.faults) > before:
		case lines[object] != 0:
			d.fail(root, "metadata.name", "%s is on line %d already", object, lines[object])
		default:
			lines[object] = root.Line
		}
	}
	if len(d.faults)+len(lines) == 0 {
		return File{}, fmt.Errorf("the file has no Capability and no Secret: %w", errdefs.ErrInvalidArgument)
	} else if len(d.faults) > 0 {
		return File{}, errors.Join(d.faults...)
	}
	return file, nil
}

// add decodes one document, and says which object it has.
func (f *File) add(d *decoder, root *yaml.Node, namespace string) string {
	if !d.is(root, "the document", yaml.MappingNode) {
		return ""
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
	decode := func(want string, document any, h *header) Name {
		if version.Value != want {
			d.fail(version, "apiVersion", "this release reads a %s of %s, not of %.60q", kind.Value, want, version.Value)
		} else if member("metadata") == root {
			d.fail(root, "metadata.name", "it is required")
		} else {
			d.decode(root, "", reflect.ValueOf(document).Elem())
		}
		return Name{Namespace: cmp.Or(h.Metadata.Namespace, namespace), Name: h.Metadata.Name}
	}
	var name Name
	switch kind.Value {
	case "Capability":
		var document capabilityDocument
		if name = decode(APIVersion, &document, &document.header); document.Spec != nil {
			f.Capabilities = append(f.Capabilities, Capability{Name: name, Spec: *document.Spec})
		}
	case "Secret":
		var document secretDocument
		name = decode("v1", &document, &document.header)
		secret := Secret{Name: name, Data: map[string][]byte{}}
		for key, value := range document.Data {
			secret.Data[key] = value
		}
		for key, value := range document.StringData {
			secret.Data[key] = []byte(value)
		}
		f.Secrets = append(f.Secrets, secret)
	default:
		d.fail(kind, "kind", "%.60q is neither Capability nor Secret", kind.Value)
	}
	return kind.Value + " " + name.String()
}
