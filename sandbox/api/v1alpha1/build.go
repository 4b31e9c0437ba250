package v1alpha1

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Build runs a recipe in a sandbox of its own, and saves the result as a snapshot from which other
// sandboxes start. The engine makes a Build for each template that starts warm, and keys make their own.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=edera
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,34}[a-z0-9])?$')",message="the name must be a DNS label of up to 36 characters"
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Template,type=string,JSONPath=`.spec.recipe.template`
// +kubebuilder:printcolumn:name=Alias,type=string,JSONPath=`.spec.alias`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Build struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec BuildSpec `json:"spec"`
	// +optional
	Status BuildStatus `json:"status,omitzero"`
}

// Progress implements Reconciled.
func (b *Build) Progress() *Progress { return &b.Status.Progress }

// BuildList is a list of Build objects.
// +kubebuilder:object:root=true
type BuildList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Build `json:"items"`
}

// BuildSpec says what to build, and under which names.
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.recipe) || has(self.recipe)",message="the recipe cannot be removed"
type BuildSpec struct {
	// Alias is the name of the template that the build gives to the gateway's users. It is empty
	// if the engine has made the build for a SandboxTemplate.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the value cannot change"
	Alias string `json:"alias,omitempty"`
	// Tags tell the builds of one alias apart. A build that has succeeded takes its tags from the
	// others, and one that is left without a tag is deleted.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=128
	Tags []string `json:"tags,omitempty"`
	// Choice replaces the template's image and size, as far as the template allows.
	Choice `json:",inline"`
	// Recipe is absent while the build's files are being uploaded.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the value cannot change"
	Recipe *Recipe `json:"recipe,omitempty"`
}

// MaxTags is the most tags that one build may have.
const MaxTags = 32

// BuildStatus is the observed state of a build.
type BuildStatus struct {
	// The phases are Pending, Running, Succeeded and Failed.
	Progress `json:",inline"`

	// Origin is what sandboxes take from the build, as the steps have left it so far.
	Origin *Origin `json:"origin,omitempty"`
	// Base is a digest of all that the first step depends on.
	Base string `json:"base,omitempty"`
	// Done counts the steps that have ended. Reused counts those whose result an earlier build had saved.
	Done   int32 `json:"done,omitempty"`
	Reused int32 `json:"reused,omitempty"`
	// Cache lists the snapshots of the steps, in their order. Builds share them.
	Cache []CachedStep `json:"cache,omitempty"`
	// Saving names the snapshot that the build waits for.
	Saving string `json:"saving,omitempty"`
	// Log only grows, so that a reader can go on from where it was.
	Log []LogLine `json:"log,omitempty"`
	// Begun is set once the log has announced the present step, and Read counts the bytes of its output.
	Begun bool  `json:"begun,omitempty"`
	Read  int64 `json:"read,omitempty"`
	// Tags lists the tags that the build has taken from the others.
	Tags []string `json:"tags,omitempty"`
}

// CachedStep is the snapshot that was taken after a step.
type CachedStep struct {
	// Key is a digest of the previous snapshot's name, and of the steps since.
	Key      string `json:"key"`
	Snapshot string `json:"snapshot"`
}

// LogLine is one line of a build's log.
type LogLine struct {
	Time metav1.Time `json:"time"`
	// Step is "base", the number of one of the recipe's own steps, or "finalize".
	Step string `json:"step"`
	Text string `json:"text"`
}

// Finished reports whether the build has succeeded or failed.
func (b *Build) Finished() bool { return b.Status.Phase == Succeeded || b.Status.Phase == Failed }

// Result returns the name of the snapshot that the build ends with. The names of its other snapshots begin with it.
func (b *Build) Result() string {
	if b.Spec.Alias != "" {
		return b.Name
	}
	// A template's build is made again under the same name, perhaps while the old one's node is away.
	return b.Name + "-" + string(b.UID[:min(len(b.UID), 8)])
}

// Worker returns the name of the sandbox in which the build's steps run.
func (b *Build) Worker() string { return b.Result() + "-steps" }

// Holder returns the name of the sandbox that holds the files which were uploaded for the build. The
// builds of one key share it, because an upload does not say for which of them it is.
func (b *Build) Holder() string {
	return "files-" + Digest(b.Labels[KeyLabel])
}

// Part returns the metadata of one of the build's sandboxes or snapshots. It counts against the build's key.
func (b *Build) Part(name string) metav1.ObjectMeta {
	labels := map[string]string{BuildLabel: b.Name}
	if key := b.Labels[KeyLabel]; key != "" {
		labels[KeyLabel] = key
	}
	return metav1.ObjectMeta{Namespace: b.Namespace, Name: name, Labels: labels}
}

// BuildName returns the name of the Build that a template starts from, or "" if it starts cold. The
// name follows from all that the build's result depends on.
func (t *SandboxTemplate) BuildName() string {
	if !t.Spec.Warm() {
		return ""
	}
	return "warm-" + Digest(t.UID, t.Spec.Machine, t.Spec.Files, t.Spec.Capabilities.Default, t.Recipe())
}

// Digest returns a short text that differs for any two lists of plain values.
func Digest(values ...any) string {
	text, _ := json.Marshal(values) // Plain values cannot fail.
	return fmt.Sprintf("%.12x", sha256.Sum256(text))
}
