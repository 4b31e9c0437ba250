package v1alpha1

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/document"
	"github.com/edera-shim/edera/internal/quantity"

	_ "crypto/sha256" // For the digests in the names of images.
	_ "crypto/sha512"
)

// SandboxTemplate says what sandboxes are made of, and what they may be granted.
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=sbt,categories=edera
// +kubebuilder:printcolumn:name=Image,type=string,JSONPath=`.spec.image`
// +kubebuilder:printcolumn:name=Limit,type=string,JSONPath=`.spec.memory.limit`
// +kubebuilder:printcolumn:name=Backend,type=string,JSONPath=`.spec.virtBackend`
// +kubebuilder:printcolumn:name=Standby,type=integer,JSONPath=`.spec.standby`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type SandboxTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SandboxTemplateSpec `json:"spec"`
}

// SandboxTemplateList is a list of SandboxTemplate objects.
// +kubebuilder:object:root=true
type SandboxTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SandboxTemplate `json:"items"`
}

// SandboxTemplateSpec describes a template. A change affects only new sandboxes and new grants.
// +kubebuilder:validation:XValidation:rule="self.image.matches('^(([A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?([.][A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?)*|[[][0-9A-Fa-f:]+[]])(:[0-9]+)?/)?[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*(/[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)*(:[A-Za-z0-9_][A-Za-z0-9_.-]{0,127})?(@(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}))?$')",fieldPath=".image",message="the value is not the name of an image, such as registry.example.org/team/image:tag"
// +kubebuilder:validation:XValidation:rule="!has(self.memory) || !has(self.memory.limit) || !(type(self.memory.limit) == int ? quantity('0').add(self.memory.limit) : quantity(self.memory.limit)).isLessThan(quantity('16Mi'))",fieldPath=".memory.limit",message="a sandbox cannot run in less than 16Mi"
type SandboxTemplateSpec struct {
	Machine `json:",inline" yaml:",inline"`
	// Files are written before the sandbox is ready.
	// +kubebuilder:validation:MaxItems=100
	Files []File `json:"files,omitempty" yaml:"files"`
	// Setup lists shell commands that run once, as root, after the files have been written. With
	// setup, start or ready, each sandbox starts from a snapshot of the result.
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MinLength=1
	Setup []string `json:"setup,omitempty" yaml:"setup"`
	// Start is a shell command that runs after the setup, and is left running.
	Start string `json:"start,omitempty" yaml:"start"`
	// Ready is a shell command that is repeated until it succeeds. The snapshot is taken then.
	Ready string `json:"ready,omitempty" yaml:"ready"`
	// +optional
	Allowed Allowed `json:"allowed,omitzero" yaml:"allowed"`
	// +optional
	Capabilities GrantPolicy `json:"capabilities,omitzero" yaml:"capabilities"`
	// PublicPorts lists the ports that anybody may reach through the gateway, unless a sandbox's owner declines that.
	// A port that is taken off the list is private at once, also in the sandboxes that exist.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:Minimum=1
	// +kubebuilder:validation:items:Maximum=65535
	// +kubebuilder:validation:XValidation:rule="!(49983 in self) && !(49999 in self)",message="the ports 49983 and 49999 are reserved for running code"
	PublicPorts []int32 `json:"publicPorts,omitempty" yaml:"publicPorts"`
	// TimeoutSeconds is the timeout of a sandbox that the gateway creates for a request
	// that gives none. The default is 300.
	// +kubebuilder:validation:Minimum=1
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty" yaml:"timeoutSeconds"`
	// Standby is the number of pods that are kept ready for this template's sandboxes, which then
	// start, resume and fork without waiting for a new pod.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Standby int32 `json:"standby,omitempty" yaml:"standby"`
	// KeepSuspended is how long a sandbox may stay suspended before it is deleted, such
	// as 90m or 72h. By default, it stays until it is killed.
	KeepSuspended Duration `json:"keepSuspended,omitempty" yaml:"keepSuspended"`
}

const (
	maxStandby = 1000
	maxSetup   = 100
)

// Warm reports whether the template's sandboxes start from a snapshot.
func (s *SandboxTemplateSpec) Warm() bool { return len(s.Setup) > 0 || s.Start != "" || s.Ready != "" }

// SuspendedLimit returns how long a sandbox may stay suspended, or 0 if there is no limit.
func (s *SandboxTemplateSpec) SuspendedLimit() time.Duration { return s.KeepSuspended.value() }

// Duration is a positive length of time, such as 90m or 72h.
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="the value must be a positive duration, such as 90m or 72h"
type Duration string

// value returns 0 if the duration is absent or malformed.
func (d Duration) value() time.Duration {
	parsed, err := time.ParseDuration(string(d))
	if err != nil || len(d) > 32 {
		return 0
	}
	return max(parsed, 0)
}

// Machine is the part of a template that stays with a sandbox and its snapshots.
type Machine struct {
	// Image may be any container image. Its entry point is not run.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Image string `json:"image" yaml:"image"`
	// +optional
	Memory Memory `json:"memory,omitzero" yaml:"memory"`
	// CPUs is the number of vCPUs.
	// +kubebuilder:validation:Minimum=1
	CPUs int32 `json:"cpus,omitempty" yaml:"cpus"`
	// +kubebuilder:validation:Enum=pv;pvh
	VirtBackend string `json:"virtBackend,omitempty" yaml:"virtBackend"`
	// User runs each command that does not name a user. The default is root.
	User string            `json:"user,omitempty" yaml:"user"`
	Env  map[string]string `json:"env,omitempty" yaml:"env"`
	// Workdir is where commands run, and where relative paths begin.
	// +kubebuilder:validation:MaxLength=4096
	// +kubebuilder:validation:Pattern=`^/[^\x00]*$`
	Workdir string `json:"workdir,omitempty" yaml:"workdir"`
	// Home is the home directory of the template's user.
	// +kubebuilder:validation:MaxLength=4096
	// +kubebuilder:validation:Pattern=`^/[^\x00]*$`
	Home string `json:"home,omitempty" yaml:"home"`
	// FollowImage takes the user and the working directory from the image, where the template names none.
	FollowImage bool `json:"followImage,omitempty" yaml:"followImage"`
	// Privileged gives root all rights within the sandbox's own kernel, so that it can run containers.
	Privileged bool `json:"privileged,omitempty" yaml:"privileged"`
	// Pod has settings for the sandboxes' pods. It needs a cluster.
	Pod *PodSettings `json:"pod,omitempty" yaml:"pod"`
}

// Memory is the memory request and limit for a sandbox's processes.
// +kubebuilder:validation:XValidation:rule="!has(self.request) || !has(self.limit) || !(type(self.request) == int ? quantity('0').add(self.request) : quantity(self.request)).isGreaterThan(type(self.limit) == int ? quantity('0').add(self.limit) : quantity(self.limit))",message="the request is above the limit"
type Memory struct {
	// Request is the memory that the scheduler reserves. The default is 64Mi.
	Request Size `json:"request,omitempty" yaml:"request"`
	// Limit is the most memory that the processes may use. The default is 1Gi, or
	// the request if that is larger.
	Limit Size `json:"limit,omitempty" yaml:"limit"`
}

// minLimit is the least memory in which a sandbox's workspace can run a command.
const minLimit = 16 * quantity.MiB

// Bytes returns the request and the limit, with their defaults applied.
func (m Memory) Bytes() (request, limit quantity.Bytes) {
	limit = m.Limit.Or(max(quantity.GiB, m.Request.Or(0)))
	return m.Request.Or(min(64*quantity.MiB, limit)), limit
}

// Check implements document.Checked.
func (m *Memory) Check() *document.Fault {
	if fault := cmp.Or(m.Request.Check("request"), m.Limit.Check("limit")); fault != nil {
		return fault
	}
	switch request, limit := m.Bytes(); {
	case limit < minLimit:
		return document.At("limit", "%q is %d bytes, and a sandbox cannot run in less than %dMi",
			m.Limit, limit, minLimit/quantity.MiB)
	case request > limit:
		return document.At("request", "the request is above the limit")
	}
	return nil
}

// File is a text file that is written into each new sandbox.
type File struct {
	// Path is absolute, or relative to /home/sandbox.
	// +kubebuilder:validation:MinLength=1
	Path       string `json:"path" yaml:"path"`
	Content    string `json:"content" yaml:"content"`
	Executable bool   `json:"executable,omitempty" yaml:"executable"`
}

// Check implements document.Checked.
func (f *File) Check() *document.Fault {
	if _, name := path.Split(f.Path); name == "" {
		return document.At("path", "the path must end with the name of a file")
	}
	return nil
}

// GrantPolicy names capabilities of the template's namespace.
type GrantPolicy struct {
	// Default lists the capabilities that each sandbox starts with.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
	Default []string `json:"default,omitempty" yaml:"default"`
	// Allowed lists the further capabilities that a sandbox may be granted.
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
	Allowed []string `json:"allowed,omitempty" yaml:"allowed"`
}

// Check implements document.Checked.
func (g *GrantPolicy) Check() *document.Fault {
	for field, names := range map[string][]string{"default": g.Default, "allowed": g.Allowed} {
		for _, name := range names {
			if err := capability.CheckName(name); err != nil {
				return document.At(field, "%v", err)
			}
		}
	}
	return nil
}

// All lists the capabilities that a sandbox may have.
func (g GrantPolicy) All() []string { return slices.Concat(g.Default, g.Allowed) }

// Permits reports whether a sandbox may have a grant.
func (g GrantPolicy) Permits(grant string) bool {
	parsed, err := capability.ParseGrant(grant)
	return err == nil && slices.Contains(g.All(), parsed.Name)
}

// Check implements document.Checked.
func (s *SandboxTemplateSpec) Check() *document.Fault {
	switch {
	case s.Image == "":
		return document.At("image", "the field is required")
	case !isImageName(s.Image):
		return document.At("image", "%.100q is not the name of an image, such as registry.example.org/team/image:tag", s.Image)
	case !slices.Contains([]string{"", "pv", "pvh"}, s.VirtBackend):
		return document.At("virtBackend", "%.40q is neither pv nor pvh", s.VirtBackend)
	case s.CPUs < 0:
		return document.At("cpus", "the value must not be negative")
	case s.TimeoutSeconds < 0:
		return document.At("timeoutSeconds", "the value must not be negative")
	case s.Standby < 0 || s.Standby > maxStandby:
		return document.At("standby", "the value must be from 0 to %d", maxStandby)
	case !isDirectory(s.Workdir):
		return document.At("workdir", "%.100q is not an absolute path", s.Workdir)
	case !isDirectory(s.Home):
		return document.At("home", "%.100q is not an absolute path", s.Home)
	case len(s.Setup) > maxSetup || slices.Contains(s.Setup, ""):
		return document.At("setup", "the list may have %d commands, none of which is empty", maxSetup)
	case s.KeepSuspended != "" && s.SuspendedLimit() == 0:
		return document.At("keepSuspended", "%.40q is not a positive duration such as 90m or 72h", s.KeepSuspended)
	}
	if fault := s.Memory.Check(); fault != nil {
		return document.At("memory."+fault.Field, "%s", fault.Text)
	}
	if err := (&SandboxTemplate{Spec: *s}).Recipe().Check(); err != nil {
		return document.At("setup", "%v", err)
	}
	if fault := s.Allowed.Check(); fault != nil {
		return document.At("allowed."+fault.Field, "%s", fault.Text)
	}
	return cmp.Or(checkPublicPorts(s.PublicPorts), CheckEnv("env", s.Env))
}

// isDirectory reports whether an optional field has a path that can name a directory.
func isDirectory(name string) bool {
	return name == "" || path.IsAbs(name) && len(name) <= 4096 && !strings.Contains(name, "\x00")
}

func isImageName(name string) bool {
	_, err := reference.ParseAnyReference(name)
	return err == nil && len(name) <= 1024
}

// CheckEnv returns a fault in the given field if a variable cannot be passed to a process.
func CheckEnv(field string, env map[string]string) *document.Fault {
	for key, value := range env {
		if key == "" || strings.ContainsAny(key, "=\x00") || strings.Contains(value, "\x00") {
			return document.At(field, "%.60q is not a valid variable name, or its value contains a zero byte", key)
		}
	}
	return nil
}
