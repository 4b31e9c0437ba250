package document

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A source is one document of a file, while the library is decoding it.
type source struct {
	root *yaml.Node
	// strict decodes root with the settings of the file's decoder, so it refuses
	// unknown fields. root.Decode would accept them.
	strict func(any) error
}

// A visitor is called with each document that is not empty. It lets the caller
// look at the kind of a document before choosing the type to decode it into.
type visitor func(source)

// UnmarshalYAML has the only signature through which the library offers its strict decoder.
func (visit visitor) UnmarshalYAML(strict func(any) error) error {
	var root nodePointer
	if err := strict(&root); err != nil {
		return err
	}
	visit(source{root: root.node, strict: strict})
	return nil
}

// nodePointer receives the library's own node, where a yaml.Node would receive a copy.
type nodePointer struct{ node *yaml.Node }

func (p *nodePointer) UnmarshalYAML(n *yaml.Node) error {
	p.node = n
	return nil
}

// decode fills object from the outline of the document, and reports the library's errors.
func (s source) decode(o *outline, object any) {
	// A later document may have an alias of this one, so the root is put back afterwards.
	original := *s.root
	*s.root = *o.root
	err := s.strict(object)
	*s.root = original

	if mistakes, ok := errors.AsType[*yaml.TypeError](err); ok {
		fields := fieldsByType{}
		fields.collect(reflect.TypeOf(object))
		for _, message := range mistakes.Errors {
			o.explain(message, fields)
		}
	} else if err != nil {
		o.report.add(o.places[0].line, "", "%v", err)
	}
}

// These match the messages of a yaml.TypeError.
var (
	numbered     = regexp.MustCompile(`(?s)^line (\d+): (.*)$`)
	unknownField = regexp.MustCompile(`(?s)^field .* not found in type (.*)$`)
	wrongType    = regexp.MustCompile(`(?s)^cannot unmarshal (\S+).* into (\S+)$`)
)

// explain reports one of the library's messages at its line and field. It rewords
// those that name Go types or quote the value, which may be a secret.
func (o *outline) explain(message string, fields fieldsByType) {
	var at place
	if match := numbered.FindStringSubmatch(message); match != nil {
		index, _ := strconv.Atoi(match[1])
		at = o.places[index]
		message = match[2]
	}
	if match := unknownField.FindStringSubmatch(message); match != nil {
		message = "unknown field; the fields here are " + strings.Join(fields[match[1]], ", ")
	} else if match := wrongType.FindStringSubmatch(message); match != nil {
		message = describeWrongType(match[1], match[2])
	}
	o.report.add(at.line, at.field, "%s", message)
}

func describeWrongType(yamlTag, goType string) string {
	switch {
	case strings.HasPrefix(goType, "[]"):
		return "the value must be a list"
	case goType == "bool":
		return "the value must be true or false"
	case strings.HasPrefix(goType, "int"):
		return "the value must be a whole number, without quotes, that fits in " + goType
	case yamlTag == "!!seq":
		return "the value must not be a list"
	case yamlTag == "!!map":
		return "the value must not be a mapping"
	}
	return "the value must be a mapping"
}

// falseSpace matches a tab in the indentation, or a no-break space.
var falseSpace = regexp.MustCompile(`(?m)^ *\t|\x{a0}`)

// falseSpaceHint names a likely cause of a syntax error that is invisible in an editor, or returns nil.
func falseSpaceHint(text []byte) error {
	match := falseSpace.FindIndex(text)
	if match == nil {
		return nil
	}
	line := 1 + bytes.Count(text[:match[0]], []byte("\n"))
	return fmt.Errorf("line %d has a tab or a no-break space, which YAML does not accept in place of a space", line)
}

// DecodeText implements yaml.Unmarshaler for a type that is written as a single
// value. Every such type needs it: the library would report an error of
// UnmarshalText without its position, and would fill a struct from a mapping unchecked.
func DecodeText(n *yaml.Node, value encoding.TextUnmarshaler) error {
	err := errors.New("the value must not be a list or a mapping")
	if n.Kind == yaml.ScalarNode {
		err = value.UnmarshalText([]byte(n.Value))
	}
	if err != nil {
		return &yaml.TypeError{Errors: []string{fmt.Sprintf("line %d: %v", n.Line, err)}}
	}
	return nil
}
