package v1alpha1

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/edera-shim/edera/internal/document"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/quantity"
)

// Allowed says what the holder of a key may choose in place of a template's own settings.
type Allowed struct {
	// Images lists patterns for the names of images, such as registry.example.org/team/*. A star
	// stands for any text. A pattern without a tag or a digest allows all tags and digests.
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MaxLength=1024
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9*][A-Za-z0-9*._:/@-]*$`
	Images []string `json:"images,omitempty" yaml:"images"`
	// CPUs is the most vCPUs. The default is the template's own number, or 1.
	// +kubebuilder:validation:Minimum=1
	CPUs int32 `json:"cpus,omitempty" yaml:"cpus"`
	// Memory is the highest limit on memory. The default is the template's own limit.
	Memory Size `json:"memory,omitempty" yaml:"memory"`
	// Builds lets keys build templates of their own, within these limits and with this template's capabilities.
	Builds bool `json:"builds,omitempty" yaml:"builds"`
}

var validImagePattern = regexp.MustCompile(`^[A-Za-z0-9*][A-Za-z0-9*._:/@-]*$`)

// Check implements document.Checked.
func (a *Allowed) Check() *document.Fault {
	for _, pattern := range a.Images {
		if !validImagePattern.MatchString(pattern) || len(pattern) > 1024 || splitPattern(pattern).repository == "" {
			return document.At("images", "%.100q is not a pattern such as registry.example.org/team/*", pattern)
		}
	}
	if a.CPUs < 0 {
		return document.At("cpus", "the value must not be negative")
	}
	return a.Memory.Check("memory")
}

// Choice is what a sandbox or a build asks for in place of its template's settings.
type Choice struct {
	// +kubebuilder:validation:MaxLength=1024
	Image string `json:"image,omitempty"`
	// +kubebuilder:validation:Minimum=1
	CPUs int32 `json:"cpus,omitempty"`
	// Memory is the limit on memory.
	Memory Size `json:"memory,omitempty"`
}

// Check fails if the choice is malformed.
func (c Choice) Check() error {
	switch {
	case c.Image != "" && !isImageName(c.Image):
		return problem.Invalid.Errorf(
			"%.100q is not the name of an image, such as registry.example.org/team/image:tag", c.Image)
	case c.CPUs < 0:
		return problem.Invalid.Errorf("the number of CPUs must be positive")
	}
	if fault := (&Memory{Limit: c.Memory}).Check(); fault != nil {
		return problem.Invalid.Errorf("memory: %s", fault.Text)
	}
	return nil
}

// With returns the machine as a choice changes it. The request for memory is lowered to the limit if it must be.
func (m Machine) With(c Choice) Machine {
	m.Image = cmp.Or(c.Image, m.Image)
	m.CPUs = cmp.Or(c.CPUs, m.CPUs)
	request, limit := m.Memory.Bytes()
	if chosen := c.Memory.Or(limit); chosen != limit {
		m.Memory.Limit = c.Memory
		if request > chosen {
			m.Memory.Request = c.Memory
		}
	}
	return m
}

// Keeps fails unless a choice leaves a machine as it is. A snapshot can be started only on the machine that it was taken of.
func (m Machine) Keeps(c Choice) error {
	if err := c.Check(); err != nil {
		return err
	}
	_, limit := m.Memory.Bytes()
	cpus := max(m.CPUs, 1)
	if cmp.Or(c.Image, m.Image) == m.Image && cmp.Or(c.CPUs, cpus) == cpus && c.Memory.Or(limit) == limit {
		return nil
	}
	return problem.Invalid.Errorf("it starts from a snapshot, which has the image %s, %d CPUs and %v of memory: "+
		"build a template to have another image or size", m.Image, cpus, limit)
}

// Choose returns the template's machine as a choice changes it. It fails if the template does not allow the choice.
func (t *SandboxTemplate) Choose(c Choice) (Machine, error) {
	if err := c.Check(); err != nil {
		return Machine{}, err
	}
	spec := &t.Spec
	refuse := func(field, format string, args ...any) (Machine, error) {
		args = slices.Concat([]any{t.Name}, args, []any{field})
		return Machine{}, problem.Denied.Errorf(
			"the template %q "+format+": its owner can change that in spec.allowed.%s", args...)
	}
	cpus, memory := spec.Largest()
	switch {
	case c.Image != "" && !spec.AllowsImage(c.Image):
		return refuse("images", "does not allow the image %.300q", c.Image)
	case c.CPUs > cpus:
		return refuse("cpus", "allows at most %d CPUs, and not %d", cpus, c.CPUs)
	case c.Memory.Or(0) > memory:
		return refuse("memory", "allows at most %v of memory, and not %v", memory, c.Memory.Or(0))
	}
	return spec.With(c), nil
}

// CheckBuilds fails unless keys may build templates of their own under this one.
func (t *SandboxTemplate) CheckBuilds() error {
	if t.Spec.Allowed.Builds {
		return nil
	}
	return problem.Denied.Errorf(
		"the template %q does not allow builds: its owner can change that in spec.allowed.builds", t.Name)
}

// Largest returns the most CPUs and memory that a key may choose.
func (s *SandboxTemplateSpec) Largest() (cpus int32, memory quantity.Bytes) {
	_, limit := s.Memory.Bytes()
	return max(s.Allowed.CPUs, s.CPUs, 1), max(s.Allowed.Memory.Or(0), limit)
}

// AllowsImage reports whether a key may choose an image.
func (s *SandboxTemplateSpec) AllowsImage(image string) bool {
	if image == s.Image {
		return true
	}
	// An image's id is no name. It could stand for any image that a node has.
	parsed, _ := reference.ParseAnyReference(image)
	name, isName := parsed.(reference.Named)
	return isName && slices.ContainsFunc(s.Allowed.Images, func(pattern string) bool {
		return matchesImage(pattern, reference.TagNameOnly(name))
	})
}

// matchesImage compares a pattern with the parts of a name one by one. So a star in a repository
// never reaches into the registry's name, and a digest never passes for the tag beside it.
func matchesImage(pattern string, name reference.Named) bool {
	if pattern == "*" {
		return true
	}
	want := splitPattern(pattern)
	var tag, digest string
	if tagged, ok := name.(reference.Tagged); ok {
		tag = tagged.Tag()
	}
	if digested, ok := name.(reference.Digested); ok {
		digest = digested.Digest().String()
	}
	switch {
	case !matchesText(want.registry, reference.Domain(name)), !matchesText(want.repository, reference.Path(name)):
		return false
	case want.digest != "":
		return digest != "" && matchesText(want.digest, digest)
	case want.tag != "":
		return digest == "" && matchesText(want.tag, tag)
	}
	return true
}

type imagePattern struct{ registry, repository, tag, digest string }

// splitPattern divides a pattern as an image's name would be divided, with the same default registry.
// The repository is empty if the pattern is malformed.
func splitPattern(pattern string) (p imagePattern) {
	pattern, p.digest, _ = strings.Cut(pattern, "@")
	if colon := strings.LastIndex(pattern, ":"); colon > strings.LastIndex(pattern, "/") && colon < len(pattern)-1 {
		pattern, p.tag = pattern[:colon], pattern[colon+1:]
	}
	// A star is no part of a valid name, so the library is given a letter in its place.
	const star = "zstarz"
	name, err := reference.ParseNormalizedNamed(strings.ReplaceAll(pattern, "*", star))
	if err == nil {
		p.registry = strings.ReplaceAll(reference.Domain(name), star, "*")
		p.repository = strings.ReplaceAll(reference.Path(name), star, "*")
	}
	return p
}

// matchesText reports whether a text fits a pattern in which a star stands for any text.
func matchesText(pattern, text string) bool {
	// path.Match stops a star at a slash. No name or pattern has a space, or another character that is special to it.
	matches, _ := path.Match(strings.ReplaceAll(pattern, "/", " "), strings.ReplaceAll(text, "/", " "))
	return matches
}
