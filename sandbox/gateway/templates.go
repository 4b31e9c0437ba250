package gateway

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/quantity"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

var templateRoutes = map[string]func(call) (any, error){
	"GET /templates":                            listTemplates,
	"GET /v2/templates":                         listTemplates,
	"GET /templates/{id}":                       getTemplate,
	"GET /templates/{id}/{part}":                getAliasOrTags,
	"POST /templates/tags":                      withBody(assignTags),
	"DELETE /templates/tags":                    withBody(removeTags),
	"POST /v3/templates":                        withBody(requestBuild),
	"GET /templates/{id}/files/{hash}":          getUploadURL,
	"POST /v2/templates/{id}/builds/{build}":    withBody(startBuild),
	"DELETE /templates/{id}/builds/{build}":     deleteBuild,
	"GET /templates/{id}/builds/{build}/status": getBuildStatus,
}

// templateView is a template in a response. openapi.yaml describes each field.
type templateView struct {
	TemplateID    string     `json:"templateID"`
	Names         []string   `json:"names"`
	Aliases       []string   `json:"aliases"`
	BuildID       string     `json:"buildID"`
	BuildStatus   string     `json:"buildStatus"`
	BuildCount    int        `json:"buildCount"`
	CPUCount      int32      `json:"cpuCount"`
	MemoryMB      int64      `json:"memoryMB"`
	DiskSizeMB    int64      `json:"diskSizeMB"`
	EnvdVersion   string     `json:"envdVersion"`
	CreatedAt     time.Time  `json:"createdAt"`
	UpdatedAt     time.Time  `json:"updatedAt"`
	Public        bool       `json:"public"`
	CreatedBy     *struct{}  `json:"createdBy"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
	SpawnCount    int        `json:"spawnCount"`
	// Builds is only in the answer about one template.
	Builds []buildSummary `json:"builds,omitzero"`

	Image        string          `json:"image"`
	Warm         bool            `json:"warm"`
	Built        bool            `json:"built"`
	Tags         []string        `json:"tags"`
	Capabilities api.GrantPolicy `json:"capabilities"`
	Allowed      api.Allowed     `json:"allowed"`
}

type buildSummary struct {
	BuildID   string    `json:"buildID"`
	Status    string    `json:"status"`
	CreatedAt time.Time `json:"createdAt"`
	UpdatedAt time.Time `json:"updatedAt"`
	CPUCount  int32     `json:"cpuCount"`
	MemoryMB  int64     `json:"memoryMB"`
}

func sizeOf(m api.Machine) (cpus int32, mebibytes int64) {
	_, limit := m.Memory.Bytes()
	return max(m.CPUs, 1), int64(limit / quantity.MiB)
}

// machineOf returns a build's machine, as far as it is known.
func machineOf(b *api.Build) api.Machine {
	if b.Status.Origin != nil {
		return b.Status.Origin.Machine
	}
	return api.Machine{}.With(b.Spec.Choice)
}

func summarizeBuild(b *api.Build) buildSummary {
	s := buildSummary{BuildID: b.Name, Status: buildState(b), CreatedAt: b.CreationTimestamp.UTC()}
	s.UpdatedAt = cmp.Or(b.Status.Since, &b.CreationTimestamp).UTC()
	s.CPUCount, s.MemoryMB = sizeOf(machineOf(b))
	return s
}

func newTemplateView(name string, m api.Machine, created time.Time) templateView {
	v := templateView{
		TemplateID:  name,
		Names:       []string{name},
		Aliases:     []string{name},
		BuildStatus: "ready",
		EnvdVersion: envdVersion,
		CreatedAt:   created.UTC(),
		UpdatedAt:   created.UTC(),
		Builds:      []buildSummary{},
		Image:       m.Image,
		Tags:        []string{},
	}
	v.CPUCount, v.MemoryMB = sizeOf(m)
	return v
}

// describeBuilds adds a template's builds to its view, and says which one its sandboxes start from.
func (v *templateView) describeBuilds(builds []api.Build, current *api.Build) {
	summary := summarizeBuild(current)
	v.BuildID, v.BuildStatus, v.UpdatedAt = summary.BuildID, summary.Status, summary.UpdatedAt
	v.BuildCount = len(builds)
	for _, b := range builds {
		v.Builds = append(v.Builds, summarizeBuild(&b))
		if b.Status.Phase == api.Succeeded {
			v.Tags = append(v.Tags, b.Spec.Tags...)
		}
	}
	slices.Sort(v.Tags)
	v.Tags = slices.Compact(v.Tags)
}

func viewTemplate(t *api.SandboxTemplate, builds []api.Build) templateView {
	v := newTemplateView(t.Name, t.Spec.Machine, t.CreationTimestamp.Time)
	v.Capabilities, v.Allowed = t.Spec.Capabilities, t.Spec.Allowed
	if v.Warm = t.Spec.Warm(); !v.Warm {
		return v
	}
	v.BuildStatus = "waiting"
	name := t.BuildName()
	if i := slices.IndexFunc(builds, func(b api.Build) bool { return b.Name == name }); i >= 0 {
		v.describeBuilds(builds[i:i+1], &builds[i])
	}
	return v
}

// viewBuilt describes a template that keys have built, by the build that its name alone refers to.
func viewBuilt(builds []api.Build, templates []api.SandboxTemplate) templateView {
	current := cmp.Or(tagged(builds, defaultTag), &builds[0])
	v := newTemplateView(current.Spec.Alias, machineOf(current), builds[len(builds)-1].CreationTimestamp.Time)
	v.Warm, v.Built = true, true
	v.describeBuilds(builds, current)
	for _, t := range templates {
		if current.Spec.Recipe != nil && current.Spec.Recipe.Template == t.Name {
			v.Capabilities = t.Spec.Capabilities
		}
	}
	return v
}

// templates lists the namespace's templates by their names, with those that keys have built.
func (t *tenant) templates(ctx context.Context) ([]templateView, error) {
	var list api.SandboxTemplateList
	if err := t.backend.List(ctx, t.namespace, &list); err != nil {
		return nil, err
	}
	builds, err := t.builds(ctx)
	byAlias := map[string][]api.Build{}
	for _, b := range builds {
		byAlias[b.Spec.Alias] = append(byAlias[b.Spec.Alias], b)
	}
	views := []templateView{}
	for _, template := range list.Items {
		views = append(views, viewTemplate(&template, byAlias[""]))
	}
	delete(byAlias, "")
	for _, builds := range byAlias {
		views = append(views, viewBuilt(builds, list.Items))
	}
	slices.SortStableFunc(views, func(a, b templateView) int { return cmp.Compare(a.TemplateID, b.TemplateID) })
	return views, err
}

func listTemplates(c call) (any, error) {
	views, err := c.templates(c.Context())
	for i := range views {
		views[i].Builds = nil
	}
	return views, err
}

func errNoTemplate(name string) error {
	return problem.NotFound.Errorf("there is no template %.200q", name)
}

// describeTemplate returns the view of the template that has a name, whatever its tag.
func (t *tenant) describeTemplate(ctx context.Context, id string) (*templateView, error) {
	name, _ := t.splitName(id)
	views, err := t.templates(ctx)
	if i := slices.IndexFunc(views, func(v templateView) bool { return v.TemplateID == name }); i >= 0 {
		return &views[i], err
	}
	return nil, cmp.Or(err, errNoTemplate(id))
}

func getTemplate(c call) (any, error) { return c.describeTemplate(c.Context(), c.id()) }

// getAliasOrTags serves two routes of E2B's that overlap: /templates/aliases/{name} and /templates/{id}/tags.
func getAliasOrTags(c call) (any, error) {
	switch part := c.PathValue("part"); {
	case c.id() == "aliases":
		template, build, err := c.findTemplate(c.Context(), part)
		if template == nil && build == nil {
			return nil, cmp.Or(err, errNoTemplate(part))
		}
		name, _ := c.splitName(part)
		return map[string]any{"templateID": name, "public": false}, nil
	case part == "tags":
		return c.tagsOf(c.Context(), c.id())
	}
	return nil, refuse(c)
}

// deleteTemplate deletes a template that keys have built, with all its builds, or else a snapshot.
func deleteTemplate(c call) (any, error) {
	name, tag := c.splitName(c.id())
	builds, err := c.buildsOf(c.Context(), name)
	if err != nil {
		return nil, err
	}
	if len(builds) == 0 || tag != "" && tagged(builds, tag) == nil {
		return nil, c.deleteSnapshot(c.Context(), c.id())
	}
	if tag != "" {
		return removeTags(c, tagRequest{Name: name, Tags: []string{tag}})
	}
	for _, b := range builds {
		if err := c.discard(c.Context(), &b); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
