package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// A build takes a snapshot after each step that runs a command or copies files. A later build with
// the same beginning starts from the last of those. A snapshot stays for as long as a build lists it.

// cacheKey returns the key of the snapshot that is taken after steps[index], given those before it.
func cacheKey(base string, before []api.CachedStep, steps []api.Step, index int) string {
	if len(before) > 0 {
		base = before[len(before)-1].Snapshot
	}
	first := index
	for first > 0 && !steps[first-1].Saved() {
		first--
	}
	since := slices.Clone(steps[first : index+1])
	for i := range since {
		since[i].Fresh = false
	}
	return api.Digest(base, since)
}

// findCached returns the snapshots that earlier builds have of a build's first steps, and how many steps they cover.
func (e *Engine) findCached(ctx context.Context, b *api.Build, base string) (cache []api.CachedStep, covered int, _ error) {
	others, err := e.otherBuilds(ctx, b)
	if err != nil {
		return nil, 0, err
	}
	slices.SortFunc(others, func(x, y api.Build) int { return y.CreationTimestamp.Compare(x.CreationTimestamp.Time) })
	candidates := map[string][]api.CachedStep{}
	for _, other := range others {
		// What a key has built never becomes part of an admin's template.
		if b.Spec.Alias != "" || other.Spec.Alias == "" {
			for _, cached := range other.Status.Cache {
				candidates[cached.Key] = append(candidates[cached.Key], cached)
			}
		}
	}
	steps := b.Spec.Recipe.All()
	for i, step := range steps {
		if step.Fresh {
			break
		}
		if !step.Saved() {
			continue
		}
		found, err := e.firstAvailable(ctx, b.Namespace, candidates[cacheKey(base, cache, steps, i)])
		if found == nil {
			return cache, covered, err
		}
		cache = append(cache, *found)
		covered = i + 1
	}
	return cache, covered, nil
}

// firstAvailable returns the first candidate whose snapshot can be started, or nil.
func (e *Engine) firstAvailable(ctx context.Context, namespace string, candidates []api.CachedStep) (*api.CachedStep, error) {
	for _, candidate := range candidates {
		snapshot, err := e.available(ctx, namespace, candidate.Snapshot)
		if err != nil {
			return nil, err
		}
		if snapshot != nil {
			return &candidate, nil
		}
	}
	return nil, nil
}

// available returns a snapshot if a sandbox could start from it now, and otherwise nil.
func (e *Engine) available(ctx context.Context, namespace, name string) (*api.Snapshot, error) {
	snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, namespace, name)
	if err != nil || !snapshot.Usable() {
		return nil, problem.NotFound.Ignore(err)
	}
	if stored := snapshot.Status.Stored; stored.Reference == "" && e.Pods.Absence(ctx, stored.Nodes[0]) != "" {
		return nil, nil
	}
	return snapshot, nil
}

// followCachedImage is followImage for a build that starts from a snapshot. It asks the node that has taken that.
func (e *Engine) followCachedImage(ctx context.Context, namespace string, origin *api.Origin, first api.CachedStep) error {
	snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, namespace, first.Snapshot)
	if err != nil {
		return err
	}
	return e.followImage(ctx, origin, snapshot.Status.Stored.Nodes[0])
}

// planCache has a snapshot taken after the present step, unless those of the build have become too large.
func (e *Engine) planCache(ctx context.Context, b *api.Build) error {
	var bytes int64
	for _, cached := range b.Status.Cache {
		snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, b.Namespace, cached.Snapshot)
		if problem.NotFound.Ignore(err) != nil {
			return err
		}
		if err == nil && snapshot.Labels[api.BuildLabel] == b.Name && snapshot.Status.Stored != nil {
			bytes += snapshot.Status.Stored.Bytes
		}
	}
	if limit := b.Spec.Recipe.CacheBytes; limit > 0 && bytes >= limit {
		note(b, "This step is not cached, since the key's snapshots are near their limit")
		return nil
	}
	b.Status.Saving = fmt.Sprint(b.Result(), "-", b.Status.Done+1)
	key := cacheKey(b.Status.Base, b.Status.Cache, b.Spec.Recipe.All(), int(b.Status.Done))
	b.Status.Cache = append(b.Status.Cache, api.CachedStep{Key: key, Snapshot: b.Status.Saving})
	return nil
}

// otherBuilds lists the builds of b's namespace that have not ended, except b.
func (e *Engine) otherBuilds(ctx context.Context, b *api.Build) ([]api.Build, error) {
	var list api.BuildList
	err := e.Resources.List(ctx, b.Namespace, &list)
	return slices.DeleteFunc(list.Items, func(other api.Build) bool {
		return other.Name == b.Name || api.EndOf(&other) != ""
	}), err
}

// dropUnused deletes the snapshots that no build needs once b has gone.
func (e *Engine) dropUnused(ctx context.Context, b *api.Build) error {
	// Snapshots are listed first, so that the build of each is in the second list.
	var snapshots api.SnapshotList
	if err := e.Resources.List(ctx, b.Namespace, &snapshots); err != nil {
		return err
	}
	others, err := e.otherBuilds(ctx, b)
	if err != nil {
		return err
	}
	builds, listed := map[string]bool{}, map[string]bool{}
	for _, other := range others {
		builds[other.Name] = true
		for _, cached := range other.Status.Cache {
			listed[cached.Snapshot] = true
		}
	}
	for _, s := range snapshots.Items {
		if api.OfBuild(&s) && s.DeletionTimestamp == nil && !builds[s.Labels[api.BuildLabel]] && !listed[s.Name] {
			err = errors.Join(err, problem.NotFound.Ignore(e.Resources.Delete(ctx, &s)))
		}
	}
	return err
}
