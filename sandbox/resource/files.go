package resource

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/log"
	"github.com/google/uuid"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/edera-shim/edera/internal/document"
	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// Files is the Repository of a single node. It keeps each object in the file
// KIND/NAMESPACE/NAME.json, whose apiVersion is the version of its format.
// Many processes may use it at once.
type Files struct {
	Dir string
	// Changed, if set, is called with each new generation of an object that this process writes.
	Changed func(api.Object)
	// Written, if set, is called after every write of this process, also of a status.
	Written func(api.Object)
	// Urgently, if set, runs each write, and may run it again after it has made room on a full disk.
	Urgently func(write func() error) error
}

// KindOf returns the kind of a resource, or of a list's items.
func KindOf(o runtime.Object) string {
	return strings.TrimSuffix(reflect.TypeOf(o).Elem().Name(), "List")
}

func (f Files) path(kind, namespace, name string) string {
	return filepath.Join(f.Dir, strings.ToLower(kind), namespace, name+".json")
}

// field returns the Spec or the Status of an object. The value is invalid if there is no such field.
func field(o api.Object, name string) reflect.Value {
	return reflect.ValueOf(o).Elem().FieldByName(name)
}

func blank(like api.Object) api.Object {
	return reflect.New(reflect.TypeOf(like).Elem()).Interface().(api.Object)
}

func assign(to, from api.Object) { reflect.ValueOf(to).Elem().Set(reflect.ValueOf(from).Elem()) }

func read(path string, into api.Object) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	assign(into, blank(into))
	err = json.Unmarshal(text, into)
	// Another format may not decode, and then its name is the better error.
	version := into.GetObjectKind().GroupVersionKind().GroupVersion()
	if version != api.GroupVersion && (err == nil || !version.Empty()) {
		return fmt.Errorf("%s has the format %q, but this release reads %v", path, version, api.GroupVersion)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

func notFound(o api.Object, name string) error {
	return problem.NotFound.Errorf("there is no %s %.200q", KindOf(o), name)
}

// Get implements Repository.
func (f Files) Get(_ context.Context, namespace, name string, into api.Object) error {
	if !document.IsName(namespace) || !document.IsName(name) {
		return notFound(into, name)
	}
	err := read(f.path(KindOf(into), namespace, name), into)
	if errors.Is(err, fs.ErrNotExist) {
		return notFound(into, name)
	}
	return err
}

// List implements Repository. It logs a file that is damaged or of another format and leaves
// it out, so that only that object is out of use.
func (f Files) List(ctx context.Context, namespace string, into runtime.Object) error {
	if namespace == "" {
		namespace = "*"
	} else if err := document.CheckName(namespace); err != nil {
		return err
	}
	names, err := fs.Glob(os.DirFS(f.Dir), Files{}.path(KindOf(into), namespace, "*"))
	if err != nil {
		return err
	}
	items := reflect.ValueOf(into).Elem().FieldByName("Items")
	items.Set(reflect.MakeSlice(items.Type(), 0, len(names)))
	for _, name := range names {
		item := reflect.New(items.Type().Elem())
		err := read(filepath.Join(f.Dir, name), item.Interface().(api.Object))
		_, unreadable := errors.AsType[*fs.PathError](err)
		switch {
		case err == nil:
			items.Set(reflect.Append(items, item.Elem()))
		case errors.Is(err, fs.ErrNotExist): // The object has been deleted since the directory was read.
		case unreadable && !errors.Is(err, syscall.EISDIR):
			return err
		default:
			damage.Do(func() { log.G(ctx).WithError(err).Error("leave a resource out: repair or remove its file") })
		}
	}
	return nil
}

// damage limits the reports of damaged files, since each request may list them again.
var damage = rate.Sometimes{First: 20, Interval: 10 * time.Second}

// write saves the object that edit returns, and copies it into o. edit receives
// the current object, or nil if there is none.
func (f Files) write(ctx context.Context, o api.Object, edit func(old api.Object) (api.Object, error)) error {
	if err := errors.Join(document.CheckName(o.GetNamespace()), document.CheckName(o.GetName())); err != nil {
		return err
	}
	path := f.path(KindOf(o), o.GetNamespace(), o.GetName())
	if err := f.urgently(func() error { return os.MkdirAll(filepath.Dir(path), 0o700) }); err != nil {
		return err
	}
	lock, err := flock.Exclusive(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer lock.Close()
	old := blank(o)
	err = f.Get(ctx, o.GetNamespace(), o.GetName(), old)
	generation := old.GetGeneration()
	switch {
	case problem.NotFound.Is(err) && o.GetUID() == "":
		old = nil
	case err != nil:
		return err
	case o.GetUID() != "" && o.GetUID() != old.GetUID():
		return problem.NotFound.Errorf("%s %q has been replaced", KindOf(o), o.GetName())
	}
	next, err := edit(old)
	if err != nil {
		return err
	}
	if err := f.save(path, next); err != nil {
		return err
	}
	assign(o, next)
	if f.Written != nil {
		f.Written(o)
	}
	if f.Changed != nil && next.GetGeneration() != generation {
		f.Changed(o)
	}
	return nil
}

func (f Files) urgently(write func() error) error {
	if f.Urgently == nil {
		return write()
	}
	return f.Urgently(write)
}

func (f Files) save(path string, o api.Object) error {
	if o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 {
		if err := os.Remove(path); err != nil {
			return err
		}
		return durable.Sync(filepath.Dir(path))
	}
	version, _ := strconv.Atoi(o.GetResourceVersion()) // This gives 0 for a new object.
	o.SetResourceVersion(strconv.Itoa(version + 1))
	o.GetObjectKind().SetGroupVersionKind(api.GroupVersion.WithKind(KindOf(o)))
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return f.urgently(func() error { return durable.WriteFile(path, text) })
}

// Create implements Repository.
func (f Files) Create(ctx context.Context, o api.Object) error {
	return f.write(ctx, o, func(old api.Object) (api.Object, error) {
		if old != nil {
			return nil, problem.Exists.Errorf("%s %q already exists", KindOf(o), o.GetName())
		}
		o.SetUID(types.UID(uuid.NewString()))
		o.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
		o.SetGeneration(1)
		return o, nil
	})
}

// existing is like write, but fails with NotFound if the object does not exist.
func (f Files) existing(ctx context.Context, o api.Object, edit func(old api.Object) (api.Object, error)) error {
	return f.write(ctx, o, func(old api.Object) (api.Object, error) {
		if old == nil {
			return nil, notFound(o, o.GetName())
		}
		return edit(old)
	})
}

// Update implements Repository.
func (f Files) Update(ctx context.Context, o api.Object) error {
	return f.existing(ctx, o, func(old api.Object) (api.Object, error) {
		if old.GetResourceVersion() != o.GetResourceVersion() {
			return nil, problem.Conflict.Errorf("%s %q has changed", KindOf(o), o.GetName())
		}
		if status := field(o, "Status"); status.IsValid() {
			status.Set(field(old, "Status"))
		}
		if !reflect.DeepEqual(field(o, "Spec").Interface(), field(old, "Spec").Interface()) {
			o.SetGeneration(old.GetGeneration() + 1)
		}
		return o, nil
	})
}

// SetStatus implements Repository.
func (f Files) SetStatus(ctx context.Context, o api.Object) error {
	return f.existing(ctx, o, func(old api.Object) (api.Object, error) {
		field(old, "Status").Set(field(o, "Status"))
		return old, nil
	})
}

// Delete implements Repository.
func (f Files) Delete(ctx context.Context, o api.Object) error {
	return f.existing(ctx, o, func(old api.Object) (api.Object, error) {
		if old.GetDeletionTimestamp() == nil {
			old.SetDeletionTimestamp(new(metav1.Now()))
			old.SetGeneration(old.GetGeneration() + 1)
		}
		return old, nil
	})
}

// Tidy removes the unfinished files that killed writers have left.
func (f Files) Tidy() error {
	left, err := fs.Glob(os.DirFS(f.Dir), "*/*/"+durable.UnfinishedPrefix+"*")
	for _, name := range left {
		err = errors.Join(err, removeUnfinished(filepath.Join(f.Dir, name)))
	}
	return err
}

func removeUnfinished(path string) error {
	lock, err := flock.Exclusive(filepath.Dir(path)) // A live writer holds this lock until its file has gone.
	if err != nil {
		return err
	}
	defer lock.Close()
	return os.RemoveAll(path)
}
