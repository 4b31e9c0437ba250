package registry

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/faulttest"
	"github.com/edera-shim/edera/snapshotter/registry/registrytest"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

// withTags pushes one snapshot under each tag, and returns the first of them with the manifest's digest.
func (w world) withTags(tags ...string) (*Remote, string) {
	catalog := snapshottest.Catalog(w.t)
	s := snapshottest.Put(w.t, catalog, "saved", nil)
	for _, tag := range tags {
		assert.Check(w.t, w.push(catalog, s, tag))
	}
	remote := w.remote(tags[0])
	return remote, assert.Must(remote.resolve(w.t.Context(), tags[0]))(w.t).String()
}

func TestDeleteRemovesAllThatItMayAndNamesTheRest(t *testing.T) {
	type quirks = registrytest.Quirks
	const tagged, untagged = "/agents:first@sha256:", "/agents@sha256:"
	both := [2]int{1, 1}
	for name, c := range map[string]struct {
		quirks quirks
		// other is a second tag of the manifest.
		other bool
		// left counts the tags and the manifests afterwards.
		left  [2]int
		stays string
	}{
		"all is allowed":          {},
		"tagged digests are kept": {quirks: quirks{KeepsTagged: true}},
		"only digests":            {quirks: quirks{DeleteTag: 400}},
		"no route for tags":       {quirks: quirks{DeleteTag: 404}},
		"only tags":               {quirks: quirks{DeleteDigest: 405}, left: [2]int{0, 1}, stays: untagged},
		"deletes are off":         {quirks: quirks{DeleteTag: 405, DeleteDigest: 405}, left: both, stays: tagged},
		"not implemented":         {quirks: quirks{DeleteTag: 501, DeleteDigest: 501}, left: both, stays: tagged},
		"no route":                {quirks: quirks{DeleteTag: 404, DeleteDigest: 404}, left: both, stays: tagged},
		"no right to delete":      {quirks: quirks{DeleteTag: 403, DeleteDigest: 403}, left: both, stays: tagged},
		"immutable tags":          {quirks: quirks{DeleteTag: 412, KeepsTagged: true}, left: both, stays: tagged},
		"a wrong login":           {quirks: quirks{Every: 401}, left: both, stays: "/agents:first stays"},
		"another tag":             {other: true, left: both, stays: `the tag "second"`},
		"another tag, only digests": {
			quirks: quirks{DeleteTag: 400}, other: true, left: [2]int{2, 1}, stays: tagged,
		},
	} {
		test := func(t *testing.T) {
			w := newWorld(t)
			tags := []string{"first"}
			if c.other {
				tags = append(tags, "second")
			}
			remote, _ := w.withTags(tags...)
			w.SetQuirks(c.quirks)
			err := remote.Delete(t.Context(), nil)
			assert.Equal(t, "the tags and manifests", [2]int{w.Tags(), w.Manifests()}, c.left)
			if c.stays == "" {
				assert.Check(t, err, remote.Delete(t.Context(), nil))
				return
			}
			assert.Fails(t, err, c.stays)
			_, final := errors.AsType[*Leftover](err)
			assert.Equal(t, "whether the error is final", final, true)
		}
		t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
	}
}

func TestDeleteGoesOnWhenTheRegistryIsBack(t *testing.T) {
	for _, quirks := range []registrytest.Quirks{
		{Every: http.StatusServiceUnavailable},
		{Every: http.StatusTooManyRequests},
		{DeleteTag: http.StatusBadGateway},
		{DeleteDigest: http.StatusInternalServerError}, // The tag has gone by then.
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			remote, _ := w.withTags("first")
			w.SetQuirks(quirks)
			err := remote.Delete(t.Context(), nil)
			if _, final := errors.AsType[*Leftover](err); err == nil || final {
				t.Fatalf("with %+v, got %v, want an error that is not final", quirks, err)
			}
			w.SetQuirks(registrytest.Quirks{})
			assert.Check(t, w.remote("first").Delete(t.Context(), nil))
			assert.Equal(t, "the tags and manifests", w.Tags()+w.Manifests(), 0)
		})
	}
}

func TestDeleteByDigest(t *testing.T) {
	w := newWorld(t)
	tag, sum := w.withTags("first")
	remote := assert.Must(Open(w.Host+"/agents@"+sum, false))(t)
	assert.Fails(t, remote.Delete(t.Context(), nil), `the tag "first"`)
	w.SetQuirks(registrytest.Quirks{DeleteDigest: http.StatusForbidden})
	assert.Fails(t, tag.Delete(t.Context(), nil), w.Host+"/agents@"+sum+" stays")
	w.SetQuirks(registrytest.Quirks{})
	assert.Check(t, remote.Delete(t.Context(), nil))
	assert.Equal(t, "the manifests", w.Manifests(), 0)
}

func TestDeleteDoesNotAskAboutUnrelatedTags(t *testing.T) {
	w := newWorld(t)
	remote, _ := w.withTags("first")
	w.withTags("a", "b", "c")
	steps := w.faults.Trace(func() { assert.Check(t, remote.Delete(t.Context(), func(string) bool { return true })) })
	steps = slices.DeleteFunc(steps, func(s faulttest.Step) bool { return s.Name != "registry.HEAD-manifests" })
	assert.Equal(t, "the manifests asked for, and the tags left", []int{len(steps), w.Tags()}, []int{1, 3})
}
