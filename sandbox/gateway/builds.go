package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// A build takes three requests, as in E2B: one names it, others upload its files, and the last gives its steps.

// maxBuilds bounds a key's builds, whether they wait, run or have finished.
const maxBuilds = 100

var validTemplateName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,127}$`)

// buildRequest is the body of POST /v3/templates.
type buildRequest struct {
	Name string `json:"name"`
	// Alias is what E2B's older clients call the name.
	Alias         string   `json:"alias"`
	Tags          []string `json:"tags"`
	CPUCount      int32    `json:"cpuCount"`
	MemoryMB      int32    `json:"memoryMB"`
	MinFreeDiskMB int64    `json:"minFreeDiskMb"`
}

// planBuild returns the spec of a build that has no recipe yet.
func (t *tenant) planBuild(ctx context.Context, r buildRequest) (spec api.BuildSpec, err error) {
	name, tag := t.splitName(cmp.Or(r.Name, r.Alias))
	switch {
	case !validTemplateName.MatchString(name):
		return spec, problem.Invalid.Errorf("%.140q is not a name of up to 128 small letters, digits and ._-", name)
	case name == "tags", name == "aliases":
		return spec, problem.Invalid.Errorf("the name %q is reserved", name)
	case r.MinFreeDiskMB != 0:
		return spec, unsupported("minFreeDiskMb", "the node decides the size of a sandbox's disk")
	}
	if tag != "" || len(r.Tags) == 0 {
		r.Tags = append(r.Tags, cmp.Or(tag, defaultTag))
	}
	spec = api.BuildSpec{Alias: name, Choice: api.Choice{CPUs: r.CPUCount}}
	if r.MemoryMB != 0 {
		spec.Memory = api.Size(fmt.Sprint(r.MemoryMB, "Mi"))
	}
	if spec.Tags, err = checkTags(r.Tags); err != nil {
		return spec, err
	}
	return spec, cmp.Or(spec.Check(), t.checkTemplateName(ctx, spec))
}

// checkTemplateName fails if a build would be hidden by an admin's template, or would hide a snapshot.
func (t *tenant) checkTemplateName(ctx context.Context, spec api.BuildSpec) error {
	_, err := resource.Get[api.SandboxTemplate](ctx, t.backend, t.namespace, spec.Alias)
	if err == nil {
		return problem.Denied.Errorf("%q is the name of an admin's template: choose another", spec.Alias)
	}
	if !problem.NotFound.Is(err) {
		return err
	}
	snapshots, err := t.snapshots(ctx)
	for _, s := range snapshots {
		if name, _ := t.splitName(s.Spec.Alias); name == spec.Alias || s.Name == spec.Alias {
			return problem.Exists.Errorf("%q is the name of a snapshot: choose another, or delete that", spec.Alias)
		}
	}
	return err
}

func requestBuild(c call, r buildRequest) (any, error) {
	ctx := c.Context()
	spec, err := c.planBuild(ctx, r)
	if err != nil {
		return nil, err
	}
	if _, err := c.builders(ctx); err != nil {
		return nil, err
	}
	c.admitting.Lock()
	defer c.admitting.Unlock()
	builds, err := c.builds(ctx)
	if err != nil {
		return nil, err
	}
	if len(slices.DeleteFunc(builds, func(b api.Build) bool { return !owns(c.key, &b) })) >= maxBuilds {
		return nil, problem.Exhausted.Errorf("the key has %d builds, which is the limit: delete some templates first", maxBuilds)
	}
	b := &api.Build{ObjectMeta: c.newObject(), Spec: spec}
	if err := c.store(ctx, b); err != nil {
		return nil, err
	}
	names := []string{spec.Alias}
	writeJSON(c.w, http.StatusAccepted, map[string]any{
		"templateID": spec.Alias, "buildID": b.Name, "names": names, "aliases": names, "tags": spec.Tags, "public": false,
	})
	return answered{}, nil
}

// findBuild returns the build that a request's path names. The build of an admin's template goes by that one's name.
func findBuild(c call) (*api.Build, error) {
	name, _ := c.splitName(c.id())
	b, err := resource.Get[api.Build](c.Context(), c.backend, c.namespace, c.PathValue("build"))
	if problem.NotFound.Ignore(err) != nil {
		return nil, err
	}
	if err != nil || b.Spec.Alias != name && (b.Spec.Alias != "" || b.Spec.Recipe == nil || b.Spec.Recipe.Template != name) {
		return nil, problem.NotFound.Errorf("the template %.140q has no build %.60q", name, c.PathValue("build"))
	}
	if cause := api.EndOf(b); cause != "" {
		return nil, problem.NotFound.Errorf("the build %q has ended: %s", b.Name, cause)
	}
	return b, nil
}

func startBuild(c call, r recipeRequest) (any, error) {
	ctx := c.Context()
	b, err := findBuild(c)
	if err != nil {
		return nil, err
	}
	if !owns(c.key, b) {
		return nil, problem.Denied.Errorf("the build %q is not this key's", b.Name)
	}
	errStarted := problem.Exists.Errorf("the build %q has been started already", b.Name)
	if b.Spec.Recipe != nil {
		return nil, errStarted
	}
	recipe, choice, err := c.planRecipe(ctx, b.Spec.Choice, r)
	if err == nil {
		err = c.addWithin(ctx, b, 1, func(spare int64) error {
			recipe.CacheBytes = max(spare/2, 1) // The other half is left for the key's further builds.
			_, err := resource.Change(ctx, c.backend, c.namespace, b.Name, func(b *api.Build) error {
				if b.Spec.Recipe != nil {
					return errStarted
				}
				b.Spec.Recipe, b.Spec.Choice = recipe, choice
				return nil
			})
			return err
		})
	}
	switch {
	case errors.Is(err, errStarted):
		return nil, err
	case err != nil:
		// Clients do not send the steps again, so the build would only keep its files for an hour.
		discardErr := c.discard(ctx, b)
		return nil, errors.Join(err, discardErr)
	}
	writeJSON(c.w, http.StatusAccepted, struct{}{})
	return answered{}, nil
}

func deleteBuild(c call) (any, error) {
	b, err := findBuild(c)
	if err != nil {
		return nil, err
	}
	if b.Spec.Alias == "" {
		return nil, problem.Denied.Errorf("the build %q is that of an admin's template", b.Name)
	}
	return nil, c.destroy(c.Context(), b)
}

// buildState returns E2B's word for how far a build is. It is ready only once it has taken its tags.
func buildState(b *api.Build) string {
	switch {
	case b.Status.Phase == api.Failed:
		return "error"
	case b.Status.Phase == api.Succeeded && (b.Spec.Alias == "" || b.Status.ObservedGeneration > 0):
		return "ready"
	case b.Spec.Recipe == nil:
		return "waiting"
	}
	return "building"
}

type buildView struct {
	TemplateID string       `json:"templateID"`
	BuildID    string       `json:"buildID"`
	Status     string       `json:"status"`
	Logs       []string     `json:"logs"`
	LogEntries []buildLine  `json:"logEntries"`
	Reason     *buildReason `json:"reason,omitempty"`
}

type buildLine struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Step      string    `json:"step"`
	Message   string    `json:"message"`
}

type buildReason struct {
	Message string `json:"message"`
	Step    string `json:"step"`
}

func getBuildStatus(c call) (any, error) {
	offset, err := strconv.ParseUint(cmp.Or(c.URL.Query().Get("logsOffset"), "0"), 10, 31)
	if err != nil {
		return nil, problem.Invalid.Errorf("logsOffset is not a number of lines")
	}
	b, err := findBuild(c)
	if err != nil {
		return nil, err
	}
	name, _ := c.splitName(c.id())
	view := buildView{TemplateID: name, BuildID: b.Name, Status: buildState(b), Logs: []string{}, LogEntries: []buildLine{}}
	log := b.Status.Log
	for _, line := range log[min(int(offset), len(log)):] {
		view.Logs = append(view.Logs, line.Text)
		view.LogEntries = append(view.LogEntries, buildLine{line.Time.UTC(), "info", line.Step, line.Text})
	}
	if b.Status.Phase != api.Failed {
		return view, nil
	}
	view.Reason = &buildReason{Message: b.Status.Message, Step: "base"}
	// The last line of the log announces the failure.
	if len(view.LogEntries) > 0 {
		view.LogEntries[len(view.LogEntries)-1].Level = "error"
	}
	if len(log) > 0 {
		view.Reason.Step = log[len(log)-1].Step
	}
	return view, nil
}
