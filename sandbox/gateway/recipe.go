package gateway

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
)

// recipeRequest is the body of POST /v2/templates/{id}/builds/{build}.
type recipeRequest struct {
	FromImage         string        `json:"fromImage"`
	FromTemplate      string        `json:"fromTemplate"`
	FromImageRegistry any           `json:"fromImageRegistry"`
	Force             bool          `json:"force"`
	Steps             []stepRequest `json:"steps"`
	StartCmd          string        `json:"startCmd"`
	ReadyCmd          string        `json:"readyCmd"`

	Capabilities []string `json:"capabilities"`
}

type stepRequest struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash"`
	Force     bool     `json:"force"`
	// E2B's clients send these three along, although only they themselves act on them.
	ForceUpload     bool `json:"forceUpload"`
	ResolveSymlinks bool `json:"resolveSymlinks"`
	Gzip            bool `json:"gzip"`

	Literal bool `json:"literal"`
}

// argumentCounts has the fewest and the most arguments of each type of step.
var argumentCounts = map[string][2]int{"RUN": {1, 2}, "COPY": {2, 4}, "ENV": {2, 2000}, "WORKDIR": {1, 1}, "USER": {1, 2}}

func (r stepRequest) parse() (api.Step, error) {
	step := api.Step{Fresh: r.Force}
	kind := strings.ToUpper(r.Type)
	counts, known := argumentCounts[kind]
	if !known {
		return step, unsupported(fmt.Sprintf("the type %.20q", r.Type), "use COPY, ENV, RUN, USER or WORKDIR")
	}
	if len(r.Args) < counts[0] || len(r.Args) > counts[1] || kind == "ENV" && len(r.Args)%2 != 0 {
		return step, problem.Invalid.Errorf("%s cannot have %d arguments", kind, len(r.Args))
	}
	args := slices.Concat(r.Args, make([]string, 2)) // The optional ones are empty.
	switch kind {
	case "RUN":
		step.Run = &api.RunStep{Command: args[0], User: args[1]}
	case "COPY":
		step.Copy = &api.CopyStep{Archive: r.FilesHash, Source: args[0], Destination: args[1], Owner: args[2], Mode: args[3]}
	case "WORKDIR":
		step.Workdir = args[0]
	case "USER":
		step.User = &api.UserStep{Name: args[0], Sudo: args[1] == "true"}
	case "ENV":
		for pair := range slices.Chunk(r.Args, 2) {
			step.Env = append(step.Env, api.Variable{Name: pair[0], Value: pair[1], Expand: !r.Literal})
		}
	}
	return step, nil
}

// e2bImages names the templates that take the place of E2B's own images.
var e2bImages = map[string]string{"e2bdev/base": defaultTemplate, "e2bdev/code-interpreter": "code-interpreter-v1"}

// builders lists the templates that allow builds, with the default template first. It fails if there is none.
func (t *tenant) builders(ctx context.Context) ([]api.SandboxTemplate, error) {
	var list api.SandboxTemplateList
	if err := t.backend.List(ctx, t.namespace, &list); err != nil {
		return nil, err
	}
	templates := slices.DeleteFunc(list.Items, func(t api.SandboxTemplate) bool { return !t.Spec.Allowed.Builds })
	if len(templates) == 0 {
		return nil, problem.Denied.Errorf(
			"no template of the namespace allows builds: a template's owner can change that in spec.allowed.builds")
	}
	order := func(t api.SandboxTemplate) string {
		if t.Name == defaultTemplate {
			return ""
		}
		return t.Name
	}
	slices.SortFunc(templates, func(a, b api.SandboxTemplate) int { return cmp.Compare(order(a), order(b)) })
	return templates, nil
}

// onImage begins a recipe with an image alone, under the first template that allows the choice. As in
// E2B, the steps run as a user named user, who may use sudo.
func (t *tenant) onImage(ctx context.Context, choice api.Choice) (*api.Recipe, error) {
	templates, err := t.builders(ctx)
	if err != nil {
		return nil, err
	}
	var refusal error
	for _, template := range templates {
		_, err := template.Choose(choice)
		if err == nil {
			user := api.Step{User: &api.UserStep{Name: "user", Sudo: true}}
			return &api.Recipe{Template: template.Name, Inherited: []api.Step{user}}, nil
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, refusal
}

// onTemplate begins a recipe with the steps of a template. The choice gets what it leaves open from that template.
func (t *tenant) onTemplate(ctx context.Context, id string, choice *api.Choice) (*api.Recipe, error) {
	template, parent, err := t.findTemplate(ctx, id)
	switch {
	case template != nil && choice.Image != "" && choice.Image != template.Spec.Image:
		return &api.Recipe{Template: template.Name}, nil // The template's steps were written for its own image.
	case template != nil:
		return template.Recipe().Derive(), nil
	case parent == nil:
		return nil, cmp.Or(err, errNoTemplate(id))
	case choice.Image != "":
		return nil, problem.Invalid.Errorf("the template %q has been built, so its image cannot be replaced", id)
	}
	choice.Image = parent.Spec.Image
	choice.CPUs = cmp.Or(choice.CPUs, parent.Spec.CPUs)
	choice.Memory = cmp.Or(choice.Memory, parent.Spec.Memory)
	return parent.Spec.Recipe.Derive(), nil
}

// planRecipe returns a build's recipe and its final choice, if the template that it comes under allows them.
func (t *tenant) planRecipe(ctx context.Context, choice api.Choice, r recipeRequest) (*api.Recipe, api.Choice, error) {
	if r.FromImageRegistry != nil {
		return nil, choice, unsupported("fromImageRegistry", "the nodes pull images with their own credentials")
	}
	if template, ok := e2bImages[strings.TrimSuffix(r.FromImage, ":latest")]; ok && r.FromTemplate == "" {
		r.FromImage, r.FromTemplate = "", template
	}
	choice.Image = r.FromImage
	var recipe *api.Recipe
	var err error
	if r.FromTemplate == "" && r.FromImage != "" {
		recipe, err = t.onImage(ctx, choice)
	} else {
		recipe, err = t.onTemplate(ctx, cmp.Or(r.FromTemplate, defaultTemplate), &choice)
	}
	if err != nil {
		return nil, choice, err
	}
	for i, request := range r.Steps {
		step, err := request.parse()
		if err != nil {
			return nil, choice, fmt.Errorf("step %d: %w", i+1, err)
		}
		step.Fresh = step.Fresh || r.Force
		recipe.Steps = append(recipe.Steps, step)
	}
	if r.StartCmd != "" {
		recipe.Start, recipe.Ready = r.StartCmd, ""
	}
	recipe.Ready = cmp.Or(r.ReadyCmd, recipe.Ready)
	recipe.Capabilities = r.Capabilities
	return recipe, choice, t.checkRecipe(ctx, recipe, choice)
}

func (t *tenant) checkRecipe(ctx context.Context, recipe *api.Recipe, choice api.Choice) error {
	template, err := engine.TemplateOf(ctx, t.backend, t.namespace, &api.Origin{Template: recipe.Template})
	if err != nil {
		return err
	}
	if err := cmp.Or(template.CheckBuilds(), recipe.Check()); err != nil {
		return err
	}
	if _, err := template.Choose(choice); err != nil {
		return err
	}
	return t.checkGrants(ctx, template, slices.Concat(template.Spec.Capabilities.Default, recipe.Capabilities))
}
