package capability

import (
	"encoding/base64"
	"errors"

	"go.yaml.in/yaml/v3"

	"github.com/edera-shim/edera/internal/document"
)

// File holds the objects of one YAML file.
type File struct {
	Capabilities []Capability `json:"capabilities"`
	Secrets      []Secret     `json:"secrets"`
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

type secretDocument struct {
	document.Header `yaml:",inline"`
	Data            map[string]encoded `yaml:"data"`
	StringData      map[string]string  `yaml:"stringData"`
}

// encoded is a value that is written in base64.
type encoded []byte

func (e *encoded) UnmarshalYAML(n *yaml.Node) error { return document.DecodeText(n, e) }

func (e *encoded) UnmarshalText(text []byte) (err error) {
	*e, err = base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return errors.New("the value is not base64; plain text belongs in stringData")
	}
	return nil
}

// Parse reads Capabilities and Secrets. Those that name no namespace get the
// given one. An error names the line and the field of each mistake.
func Parse(text []byte, namespace string) (file File, err error) {
	err = document.Read(text, namespace,
		document.Of(APIVersion, "Capability", func(d *document.Object[Spec]) {
			file.Capabilities = append(file.Capabilities, Capability{Name: nameOf(d.Header), Spec: *d.Spec})
		}),
		document.Of("v1", "Secret", func(d *secretDocument) {
			secret := Secret{Name: nameOf(d.Header), Data: map[string][]byte{}}
			for key, value := range d.Data {
				secret.Data[key] = value
			}
			for key, value := range d.StringData {
				secret.Data[key] = []byte(value)
			}
			file.Secrets = append(file.Secrets, secret)
		}, "type"))
	if err != nil {
		return File{}, err
	}
	return file, nil
}

func nameOf(h document.Header) Name {
	return Name{Namespace: h.Metadata.Namespace, Name: h.Metadata.Name}
}
