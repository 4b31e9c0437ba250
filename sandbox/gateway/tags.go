package gateway

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

var validTag = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,127}$`)

// checkTags returns the tags sorted, and each of them once.
func checkTags(tags []string) ([]string, error) {
	for _, tag := range tags {
		if !validTag.MatchString(tag) {
			return nil, problem.Invalid.Errorf("%.140q is not a tag of up to 128 letters, digits and ._-", tag)
		}
	}
	tags = slices.Compact(slices.Sorted(slices.Values(tags)))
	if len(tags) == 0 || len(tags) > api.MaxTags {
		return nil, problem.Invalid.Errorf("a build needs from 1 to %d tags", api.MaxTags)
	}
	return tags, nil
}

// tagRequest is the body of POST and DELETE /templates/tags.
type tagRequest struct {
	// Target is the build that gets the tags, and Name is the template that loses them.
	Target string   `json:"target"`
	Name   string   `json:"name"`
	Tags   []string `json:"tags"`
}

func assignTags(c call, r tagRequest) (any, error) {
	tags, err := checkTags(r.Tags)
	if err != nil {
		return nil, err
	}
	template, b, err := c.findTemplate(c.Context(), r.Target)
	if template != nil {
		return nil, problem.Denied.Errorf("%q is an admin's template, which has no tags", template.Name)
	}
	if b == nil {
		return nil, cmp.Or(err, errNoTemplate(r.Target))
	}
	b, err = resource.Change(c.Context(), c.backend, c.namespace, b.Name, func(b *api.Build) (err error) {
		b.Spec.Tags, err = checkTags(slices.Concat(b.Spec.Tags, tags))
		return err
	})
	if err != nil {
		return nil, err
	}
	answer := map[string]any{"buildID": b.Name, "tags": tags}
	generation := b.Generation
	return created{answer}, c.await(c.Context(), b, time.Minute, func() bool {
		return b.Status.ObservedGeneration >= generation
	})
}

func removeTags(c call, r tagRequest) (any, error) {
	tags, err := checkTags(r.Tags)
	if err != nil {
		return nil, err
	}
	name, _ := c.splitName(r.Name)
	builds, err := c.buildsOf(c.Context(), name)
	if len(builds) == 0 {
		return nil, cmp.Or(err, errNoTemplate(r.Name))
	}
	removed := func(tag string) bool { return slices.Contains(tags, tag) }
	for _, b := range builds {
		if b.Status.Phase != api.Succeeded || !slices.ContainsFunc(b.Spec.Tags, removed) {
			continue
		}
		_, err := resource.Change(c.Context(), c.backend, c.namespace, b.Name, func(b *api.Build) error {
			b.Spec.Tags = slices.DeleteFunc(b.Spec.Tags, removed)
			return nil
		})
		if problem.NotFound.Ignore(err) != nil {
			return nil, err
		}
	}
	return nil, nil
}

type tagView struct {
	Tag       string    `json:"tag"`
	BuildID   string    `json:"buildID"`
	CreatedAt time.Time `json:"createdAt"`
}

func (t *tenant) tagsOf(ctx context.Context, id string) ([]tagView, error) {
	template, err := t.describeTemplate(ctx, id)
	if err != nil {
		return nil, err
	}
	builds, err := t.buildsOf(ctx, template.TemplateID)
	views := []tagView{}
	for _, tag := range template.Tags {
		if b := tagged(builds, tag); b != nil {
			views = append(views, tagView{tag, b.Name, b.Status.Since.UTC()})
		}
	}
	return views, err
}
