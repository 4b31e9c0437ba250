package v1alpha1

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
)

// Recipe describes the work of a build.
type Recipe struct {
	// Template names the SandboxTemplate whose machine, files, limits and capabilities the build has.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Template string `json:"template"`
	// Inherited lists the steps of the template that this one is built on. They come first.
	// +kubebuilder:validation:MaxItems=200
	Inherited []Step `json:"inherited,omitempty"`
	// +kubebuilder:validation:MaxItems=200
	Steps []Step `json:"steps,omitempty"`
	// Start and Ready mean the same as in a SandboxTemplateSpec.
	Start string `json:"start,omitempty"`
	Ready string `json:"ready,omitempty"`
	// Capabilities are granted during the build, in addition to the template's defaults.
	// +kubebuilder:validation:MaxItems=64
	Capabilities []string `json:"capabilities,omitempty"`
	// CacheBytes, if set, stops the snapshots of steps once they have reached that size in total.
	CacheBytes int64 `json:"cacheBytes,omitempty"`
}

// Step is one step of a recipe. Exactly one of Run, Copy, Env, Workdir and User is set.
type Step struct {
	Run  *RunStep  `json:"run,omitempty"`
	Copy *CopyStep `json:"copy,omitempty"`
	// Env sets variables for the later steps, and for the sandboxes.
	Env []Variable `json:"env,omitempty"`
	// Workdir makes a directory, in which the later steps and the sandboxes' commands run.
	Workdir string    `json:"workdir,omitempty"`
	User    *UserStep `json:"user,omitempty"`
	// Fresh runs this step and the later ones again, even if an earlier build has their results.
	Fresh bool `json:"fresh,omitempty"`
}

// RunStep runs a shell command, which must succeed.
type RunStep struct {
	Command string `json:"command"`
	// User runs this command in place of the present user.
	User string `json:"user,omitempty"`
}

// CopyStep copies from an archive that was uploaded for the build.
type CopyStep struct {
	// Archive is the name under which the archive was uploaded. Archives of one name must be equal.
	Archive string `json:"archive"`
	// Source is a file or a directory of the archive, or the pattern by which its files were chosen.
	Source      string `json:"source"`
	Destination string `json:"destination"`
	// Owner is USER or USER:GROUP. The default is the present user.
	Owner string `json:"owner,omitempty"`
	// Mode, if set, replaces the permissions of all that is copied. It is an octal number.
	Mode string `json:"mode,omitempty"`
}

// Variable is one variable of the environment.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Expand replaces $NAME and ${NAME} in the value, as a shell would.
	Expand bool `json:"expand,omitempty"`
}

// UserStep changes the user of the later steps and of the sandboxes. It adds one that the image lacks.
type UserStep struct {
	// Name is USER or USER:GROUP.
	Name string `json:"name"`
	// Sudo lets the user run sudo without a password, if the image has that program.
	Sudo bool `json:"sudo,omitempty"`
}

const (
	maxSteps = 200
	// maxRecipe bounds a recipe's JSON, so that its build stays well within the size of a resource.
	maxRecipe = 256 << 10
	// maxCommand is within what Linux allows for one argument of a program.
	maxCommand = 120 << 10
)

var (
	validArchive = regexp.MustCompile(`^[0-9a-f]{64}$`)
	validAccount = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}$`)
)

// IsArchiveName reports whether a build's archive may be uploaded under a name.
func IsArchiveName(name string) bool { return validArchive.MatchString(name) }

// IsAccountName reports whether a text can be the name or the number of a user or a group.
func IsAccountName(name string) bool { return validAccount.MatchString(name) }

func isOwner(text string) bool {
	user, group, hasGroup := strings.Cut(text, ":")
	return IsAccountName(user) && (!hasGroup || IsAccountName(group))
}

// Recipe returns the recipe with which a template starts warm.
func (t *SandboxTemplate) Recipe() *Recipe {
	r := &Recipe{Template: t.Name, Start: t.Spec.Start, Ready: t.Spec.Ready}
	for _, command := range t.Spec.Setup {
		r.Steps = append(r.Steps, Step{Run: &RunStep{Command: command, User: "root"}})
	}
	return r
}

// Derive returns the beginning of a recipe that goes on from where this one's steps end.
func (r *Recipe) Derive() *Recipe {
	derived := &Recipe{Template: r.Template, Inherited: r.All(), Start: r.Start, Ready: r.Ready}
	for i := range derived.Inherited {
		derived.Inherited[i].Fresh = false
	}
	return derived
}

// All lists the inherited steps, and then the recipe's own.
func (r *Recipe) All() []Step { return slices.Concat(r.Inherited, r.Steps) }

// Label returns what logs and errors call the step that has an index in All.
func (r *Recipe) Label(index int) string {
	switch own := index - len(r.Inherited); {
	case own < 0:
		return "base"
	case own < len(r.Steps):
		return strconv.Itoa(own + 1)
	}
	return "finalize"
}

// Check fails if the recipe is malformed or too large.
func (r *Recipe) Check() error {
	steps := r.All()
	if len(steps) > maxSteps {
		return problem.Invalid.Errorf("the build has %d steps with those of its base, and may have %d",
			len(steps), maxSteps)
	}
	if text, _ := json.Marshal(r); len(text) > maxRecipe { // A recipe has only plain values.
		return problem.Invalid.Errorf("the build's steps have %d bytes, and may have %d", len(text), maxRecipe)
	}
	for i, step := range steps {
		if err := step.check(); err != nil {
			return problem.Invalid.Errorf("step %s: %w", r.Label(i), err)
		}
	}
	if !isCommand(r.Start) || !isCommand(r.Ready) {
		return problem.Invalid.Errorf("start and ready: %w", errCommand)
	}
	return nil
}

var errCommand = fmt.Errorf("a command may have %d bytes, and no zero byte", maxCommand)

func isCommand(text string) bool { return len(text) <= maxCommand && !strings.Contains(text, "\x00") }

func (s *Step) check() error {
	kinds := []bool{s.Run != nil, s.Copy != nil, len(s.Env) > 0, s.Workdir != "", s.User != nil}
	if len(slices.DeleteFunc(kinds, func(set bool) bool { return !set })) != 1 {
		return fmt.Errorf("it needs exactly one of run, copy, env, workdir and user")
	}
	for _, v := range s.Env {
		if fault := CheckEnv("env", map[string]string{v.Name: v.Value}); fault != nil {
			return fault
		}
	}
	switch {
	case s.Run != nil && !isCommand(s.Run.Command):
		return errCommand
	case s.Copy != nil:
		return s.Copy.check()
	case s.User != nil && !isOwner(s.User.Name):
		return fmt.Errorf("%.60q is not the name or the number of a user", s.User.Name)
	case !isDirectory("/" + s.Workdir):
		return fmt.Errorf("%.100q is not a path", s.Workdir)
	}
	return nil
}

func (c *CopyStep) check() error {
	_, err := c.Permissions()
	switch {
	case !IsArchiveName(c.Archive):
		return fmt.Errorf("%.80q is not the hash of its files, which has 64 hexadecimal digits", c.Archive)
	case c.Owner != "" && !isOwner(c.Owner):
		return fmt.Errorf("%.60q is not the name or the number of a user", c.Owner)
	case c.Source == "" || c.Destination == "" || !isDirectory("/"+c.Destination):
		return fmt.Errorf("it needs a source and a destination")
	}
	return err
}

// Permissions returns the bits of Mode, or -1 if there is none.
func (c *CopyStep) Permissions() (int64, error) {
	if c.Mode == "" {
		return -1, nil
	}
	bits, err := strconv.ParseUint(c.Mode, 8, 12)
	if err != nil {
		return 0, fmt.Errorf("%.20q is not a mode such as 0755", c.Mode)
	}
	return int64(bits), nil
}

// Saved reports whether a snapshot is taken after the step. The other steps are quick to repeat.
func (s *Step) Saved() bool { return s.Run != nil || s.Copy != nil }

// String describes the step as a Dockerfile would. It leaves out the values of variables.
func (s Step) String() string {
	switch {
	case s.Run != nil:
		return "RUN " + s.Run.Command
	case s.Copy != nil:
		return "COPY " + s.Copy.Source + " " + s.Copy.Destination
	case s.User != nil:
		return "USER " + s.User.Name
	case s.Workdir != "":
		return "WORKDIR " + s.Workdir
	}
	text := "ENV"
	for _, v := range s.Env {
		text += " " + v.Name
	}
	return text
}
