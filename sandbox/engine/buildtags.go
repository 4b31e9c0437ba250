package engine

import (
	"context"
	"slices"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// keepUntagged is the least time that a build stays after its success, so that its client learns of that.
const keepUntagged = time.Minute

// keepTags has a build that has succeeded take its new tags from the others. It ends one that has no tag left.
func (e *Engine) keepTags(ctx context.Context, b *api.Build) (time.Duration, error) {
	if b.Status.ObservedGeneration != b.Generation {
		return 0, e.takeTags(ctx, b)
	}
	if len(b.Spec.Tags) > 0 {
		return 0, nil
	}
	return e.expire(ctx, b, keepUntagged, "no tag refers to it any more")
}

func (e *Engine) takeTags(ctx context.Context, b *api.Build) error {
	// Two builds must not take a tag from each other, so one goes at a time and reads its own tags anew.
	e.tagging.Lock()
	defer e.tagging.Unlock()
	if err := e.Resources.Get(ctx, b.Namespace, b.Name, b); err != nil {
		return err
	}
	isNew := func(tag string) bool {
		return slices.Contains(b.Spec.Tags, tag) && !slices.Contains(b.Status.Tags, tag)
	}
	others, err := e.otherBuilds(ctx, b)
	if err != nil {
		return err
	}
	for _, other := range others {
		rival := other.Spec.Alias == b.Spec.Alias && other.Status.Phase == api.Succeeded
		if !rival || !slices.ContainsFunc(other.Spec.Tags, isNew) {
			continue
		}
		_, err := resource.Change(ctx, e.Resources, b.Namespace, other.Name, func(other *api.Build) error {
			other.Spec.Tags = slices.DeleteFunc(other.Spec.Tags, isNew)
			return nil
		})
		if problem.NotFound.Ignore(err) != nil {
			return err
		}
	}
	b.Status.Tags = b.Spec.Tags
	b.Status.ObservedGeneration = b.Generation
	return nil
}
