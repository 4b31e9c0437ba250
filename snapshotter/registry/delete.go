package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/opencontainers/go-digest"
	"oras.land/oras-go/v2/errdef"
)

// Leftover is the error of a Delete that has done all that it can, so that another try would not help.
type Leftover struct {
	// Reference names what stays in the registry.
	Reference string
	Cause     error
}

func (l *Leftover) Error() string {
	return fmt.Sprintf("%s stays in the registry, with the snapshot's memory and disks: %v", l.Reference, l.Cause)
}

func (l *Leftover) Unwrap() error { return l.Cause }

// unfinished has the manifest's digest for each reference whose Delete is to be tried again.
// The registry may have deleted the tag before it failed, and then cannot tell that digest any more.
var unfinished sync.Map

// Delete removes the snapshot's tag and then its manifest. The blobs are left to the registry's own collector.
//
// The error is a *Leftover if the registry refuses, or if another tag still needs the manifest. After any other
// error, call Delete again. If unrelated is not nil, it tells the tags that cannot have the same manifest, which
// saves a request for each.
func (r *Remote) Delete(ctx context.Context, unrelated func(tag string) bool) error {
	name := r.name(r.reference)
	manifest, err := r.resolve(ctx, r.reference)
	if refused(err) {
		return &Leftover{Reference: "whatever was pushed to " + name, Cause: err}
	}
	if err != nil {
		return err
	}
	if manifest == "" {
		earlier, ok := unfinished.Load(name)
		if !ok {
			return nil
		}
		manifest = earlier.(digest.Digest)
	}
	err = r.deleteManifest(ctx, manifest, unrelated)
	if _, final := errors.AsType[*Leftover](err); err == nil || final {
		unfinished.Delete(name)
		return err
	}
	unfinished.Store(name, manifest)
	return fmt.Errorf("delete %s: %w", r.name(manifest.String()), err)
}

func (r *Remote) deleteManifest(ctx context.Context, manifest digest.Digest, unrelated func(string) bool) error {
	// Many registries cannot delete a tag, and yet delete it together with its manifest.
	var tagErr error
	if r.reference != manifest.String() {
		tagErr = r.delete(ctx, r.reference)
	}
	if tagErr != nil && !refused(tagErr) {
		return tagErr
	}
	other, err := r.otherTag(ctx, manifest, unrelated)
	if err != nil {
		return err
	}
	if other != "" {
		return r.leftover(manifest, tagErr, fmt.Errorf("it also has the tag %q", other))
	}
	if err := r.delete(ctx, manifest.String()); refused(err) {
		return r.leftover(manifest, tagErr, err)
	} else if err != nil || tagErr == nil {
		return err
	}
	if still, err := r.resolve(ctx, r.reference); still == "" {
		return err
	}
	return r.leftover(manifest, tagErr, tagErr)
}

// leftover names a manifest that stays, with the tag if that could not be deleted.
func (r *Remote) leftover(manifest digest.Digest, tagErr, cause error) error {
	if tagErr != nil {
		return &Leftover{Reference: r.name(r.reference) + "@" + manifest.String(), Cause: cause}
	}
	return &Leftover{Reference: r.name(manifest.String()), Cause: cause}
}

// delete removes one tag or digest, if the registry has it.
func (r *Remote) delete(ctx context.Context, reference string) error {
	response, err := r.request(ctx, http.MethodDelete, "manifests/"+reference, http.Header{})
	if err == nil {
		return response.Body.Close()
	}
	if status(err) != http.StatusNotFound {
		return err
	}
	// A registry that has no route for deleting gives that answer too.
	if still, failure := r.resolve(ctx, reference); still == "" {
		return failure
	}
	return err
}

// otherTag returns a tag that somebody else has given to a manifest, or "". Deleting the manifest would take it along.
func (r *Remote) otherTag(ctx context.Context, manifest digest.Digest, unrelated func(string) bool) (string, error) {
	var candidates []string
	err := r.repository.Tags(ctx, "", func(tags []string) error {
		for _, tag := range tags {
			if tag != r.reference && (unrelated == nil || !unrelated(tag)) {
				candidates = append(candidates, tag)
			}
		}
		return nil
	})
	// A login may have the right to delete, and not the right to list.
	if err != nil && !refused(err) {
		return "", err
	}
	for _, tag := range candidates {
		target, err := r.resolve(ctx, tag)
		if err != nil && !refused(err) {
			return "", err
		}
		if target == manifest {
			return tag, nil
		}
	}
	return "", nil
}

// resolve returns the digest of a manifest, or "" if the registry does not have it.
func (r *Remote) resolve(ctx context.Context, reference string) (digest.Digest, error) {
	manifest, err := r.repository.Resolve(ctx, reference)
	if errors.Is(err, errdef.ErrNotFound) {
		return "", nil
	}
	return manifest.Digest, err
}
