package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
)

// maxWarnings bounds the ignored fields that one response names.
const maxWarnings = 8

// withBody decodes the request's JSON for a route. A client may be newer than the gateway, so an
// unknown field is ignored with a warning, unless the client could come to harm by that.
func withBody[Body any](route func(call, Body) (any, error)) func(call) (any, error) {
	return func(c call) (any, error) {
		text, err := io.ReadAll(http.MaxBytesReader(c.w, c.Body, maxRequest))
		if err != nil {
			return nil, problem.Invalid.Errorf("the request's body: %w", err)
		}
		var body Body
		ignored, err := decodeBody(text, &body)
		if err != nil {
			return nil, err
		}
		for _, path := range ignored[:min(len(ignored), maxWarnings)] {
			warning := fmt.Sprintf("the unknown field %.100s was ignored", path)
			c.w.Header().Add("Warning", "299 - "+strconv.QuoteToASCII(warning))
		}
		return route(c, body)
	}
}

// decodeBody fills the struct that body points to, and returns the paths of the fields that it has ignored.
func decodeBody(text []byte, body any) (ignored []string, _ error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil
	}
	var whole any
	if err := json.Unmarshal(text, &whole); err != nil {
		return nil, problem.Invalid.Errorf("the request's body is not one JSON value: %w", err)
	}
	err := json.Unmarshal(text, body)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, problem.Invalid.Errorf("%.100s has %.40s in place of %s",
			cmp.Or(wrong.Field, "the request's body"), wrong.Value, describeType(wrong.Type))
	}
	if err != nil {
		return nil, problem.Invalid.Errorf("the request's body: %w", err)
	}
	return unknownFields("", whole, reflect.TypeOf(body))
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Slice:
		return "a list"
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Float32, reflect.Float64:
		return "a number"
	}
	return "a whole number within its range"
}

// A restriction is a part of a request in which any field may forbid something.
type restriction interface{ restricts() }

// weighty matches the names of fields that seem to forbid something, or to say what a sandbox has or keeps.
var weighty = regexp.MustCompile("allow|deny|block|restrict|limit|only|policy|secur|private|encrypt|" +
	"network|internet|firewall|egress|ingress|proxy|memory|cpu|gpu|disk|volume|mount|timeout")

// unknownFields returns the paths of the fields that a JSON value has and its type lacks. It fails
// for one that is too important to ignore. A field that is null asks for nothing.
func unknownFields(path string, value any, t reflect.Type) (paths []string, _ error) {
	switch list, _ := value.([]any); t.Kind() {
	case reflect.Pointer:
		return unknownFields(path, value, t.Elem())
	case reflect.Slice:
		for _, item := range list {
			more, err := unknownFields(path, item, t.Elem())
			if err != nil {
				return nil, err
			}
			paths = append(paths, more...)
		}
		return paths, nil
	case reflect.Struct:
		object, _ := value.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(object)) {
			more, err := checkField(path, name, object[name], t)
			if err != nil {
				return nil, err
			}
			paths = append(paths, more...)
		}
	}
	return paths, nil
}

// checkField is unknownFields for one field of a struct.
func checkField(path, name string, value any, t reflect.Type) ([]string, error) {
	known, field := resembles(t, name)
	switch {
	case value == nil:
		return nil, nil
	case known != "" && strings.EqualFold(known, name):
		return unknownFields(path+name+".", value, field)
	case known != "":
		return nil, problem.Invalid.Errorf("the field %.100q is spelt %q", path+name, known)
	case t.Implements(reflect.TypeFor[restriction]()), weighty.MatchString(strings.ToLower(name)):
		return nil, unsupported(fmt.Sprintf("the field %.100q", path+name),
			"it cannot be ignored, because it may restrict something or change what the request means")
	}
	return []string{path + name}, nil
}

// resembles returns the field of a struct whose JSON name differs from a name only in case and punctuation.
func resembles(t reflect.Type, name string) (known string, _ reflect.Type) {
	bare := strings.NewReplacer("_", "", "-", "").Replace
	name = bare(name)
	for _, field := range reflect.VisibleFields(t) {
		known, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if known != "" && strings.EqualFold(bare(known), name) {
			return known, field.Type
		}
	}
	return "", nil
}
