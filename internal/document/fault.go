package document

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
)

// maxFaults limits how many mistakes one error lists.
const maxFaults = 20

// A Fault is a mistake in one field of an object. An empty Field means the whole object.
type Fault struct{ Field, Text string }

// At returns a Fault in the given field.
func At(field, format string, args ...any) *Fault { return &Fault{field, fmt.Sprintf(format, args...)} }

func (f *Fault) Error() string { return strings.TrimPrefix(f.Field+": "+f.Text, ": ") }

// Checked is an object with rules that its fields' types cannot express. Read calls
// Check on each such object that is present in a document, if the objects within it are valid.
type Checked interface{ Check() *Fault }

// A report collects the mistakes of one file.
type report struct {
	faults []error
	// count includes the mistakes beyond maxFaults.
	count int
	// stopped is set once the file has passed a limit.
	stopped bool
}

func (r *report) add(line int, field, format string, args ...any) {
	r.count++
	if len(r.faults) < maxFaults && !r.stopped {
		r.faults = append(r.faults, fmt.Errorf("line %d: %w", line, At(field, format, args...)))
	}
}

// stop adds a last mistake, after which no more of the file is read.
func (r *report) stop(line int, format string, args ...any) {
	r.add(line, "", format, args...)
	r.stopped = true
}

// check calls Check on the decoded value v and on the objects within it, innermost
// first. lines has the line of each field that is present in the document.
func (r *report) check(v reflect.Value, field string, lines map[string]int) {
	if lines[field] == 0 {
		return
	}
	before := r.count
	v = reflect.Indirect(v)
	if v.Kind() == reflect.Slice {
		for i := range v.Len() {
			r.check(v.Index(i), itemOf(field, i), lines)
		}
	}
	if v.Kind() != reflect.Struct {
		return
	}
	for name, member := range yamlFields(v.Type()) {
		r.check(v.FieldByIndex(member.Index), fieldOf(field, name), lines)
	}
	object, ok := v.Addr().Interface().(Checked)
	if !ok || r.count > before {
		return
	}
	if fault := object.Check(); fault != nil {
		faulty := fieldOf(field, fault.Field)
		r.add(cmp.Or(lines[faulty], lines[field]), faulty, "%s", fault.Text)
	}
}
