package v1alpha1

// PodSettings holds what a template adds to the pods of its sandboxes in a cluster. Each field has the
// name and the meaning that it has in a Pod.
// +kubebuilder:validation:XValidation:rule="!has(self.volumeMounts) || self.volumeMounts.all(m, has(self.volumes) && self.volumes.exists(v, v.name == m.name))",message="a volume mount names no volume"
type PodSettings struct {
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(key, !key.startsWith('sandbox.edera.dev/'))",message="the labels of sandbox.edera.dev are the controller's"
	Labels map[string]string `json:"labels,omitempty" yaml:"labels"`
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(key, !key.startsWith('sandbox.edera.dev/') && !key.startsWith('dev.edera/'))",message="the annotations of sandbox.edera.dev and dev.edera are the controller's"
	Annotations map[string]string `json:"annotations,omitempty" yaml:"annotations"`
	// +kubebuilder:validation:MaxProperties=64
	NodeSelector map[string]string `json:"nodeSelector,omitempty" yaml:"nodeSelector"`
	Affinity     *Affinity         `json:"affinity,omitempty" yaml:"affinity"`
	// +kubebuilder:validation:MaxItems=64
	Tolerations       []Toleration `json:"tolerations,omitempty" yaml:"tolerations"`
	PriorityClassName string       `json:"priorityClassName,omitempty" yaml:"priorityClassName"`
	SchedulerName     string       `json:"schedulerName,omitempty" yaml:"schedulerName"`
	// +kubebuilder:validation:MaxItems=16
	ImagePullSecrets []Reference `json:"imagePullSecrets,omitempty" yaml:"imagePullSecrets"`
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=name
	Volumes []Volume `json:"volumes,omitempty" yaml:"volumes"`
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=mountPath
	VolumeMounts []VolumeMount `json:"volumeMounts,omitempty" yaml:"volumeMounts"`
}

// Reference names an object of the template's namespace.
type Reference struct {
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name" yaml:"name"`
}

// Toleration lets a pod onto a node with a taint.
type Toleration struct {
	Key string `json:"key,omitempty" yaml:"key"`
	// +kubebuilder:validation:Enum=Equal;Exists
	Operator string `json:"operator,omitempty" yaml:"operator"`
	Value    string `json:"value,omitempty" yaml:"value"`
	// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
	Effect            string `json:"effect,omitempty" yaml:"effect"`
	TolerationSeconds *int64 `json:"tolerationSeconds,omitempty" yaml:"tolerationSeconds"`
}

// Affinity chooses nodes by their labels.
type Affinity struct {
	NodeAffinity NodeAffinity `json:"nodeAffinity" yaml:"nodeAffinity"`
}

// NodeAffinity has the nodes that a pod needs, and those that it prefers.
type NodeAffinity struct {
	Required *NodeSelector `json:"requiredDuringSchedulingIgnoredDuringExecution,omitempty" yaml:"requiredDuringSchedulingIgnoredDuringExecution"`
	// +kubebuilder:validation:MaxItems=16
	Preferred []NodePreference `json:"preferredDuringSchedulingIgnoredDuringExecution,omitempty" yaml:"preferredDuringSchedulingIgnoredDuringExecution"`
}

// NodeSelector matches the nodes that any of its terms matches.
type NodeSelector struct {
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	Terms []NodeTerm `json:"nodeSelectorTerms" yaml:"nodeSelectorTerms"`
}

// NodePreference gives a weight to the nodes that a term matches.
type NodePreference struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Weight     int32    `json:"weight" yaml:"weight"`
	Preference NodeTerm `json:"preference" yaml:"preference"`
}

// NodeTerm matches the nodes that meet all of its requirements.
type NodeTerm struct {
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	MatchExpressions []NodeRequirement `json:"matchExpressions" yaml:"matchExpressions"`
}

// NodeRequirement is about one label of a node.
type NodeRequirement struct {
	Key string `json:"key" yaml:"key"`
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist;Gt;Lt
	Operator string   `json:"operator" yaml:"operator"`
	Values   []string `json:"values,omitempty" yaml:"values"`
}

// Volume is a source of files that sandboxes can read.
// +kubebuilder:validation:XValidation:rule="[has(self.configMap), has(self.secret), has(self.persistentVolumeClaim), has(self.image)].exists_one(given, given)",message="a volume needs one of configMap, secret, persistentVolumeClaim and image"
type Volume struct {
	// +kubebuilder:validation:MaxLength=63
	Name                  string        `json:"name" yaml:"name"`
	ConfigMap             *Reference    `json:"configMap,omitempty" yaml:"configMap"`
	Secret                *SecretVolume `json:"secret,omitempty" yaml:"secret"`
	PersistentVolumeClaim *ClaimVolume  `json:"persistentVolumeClaim,omitempty" yaml:"persistentVolumeClaim"`
	Image                 *ImageVolume  `json:"image,omitempty" yaml:"image"`
}

// SecretVolume has the keys of a Secret. They are then in the sandbox's snapshots too.
type SecretVolume struct {
	SecretName string `json:"secretName" yaml:"secretName"`
}

// ClaimVolume has the files of a PersistentVolumeClaim.
type ClaimVolume struct {
	ClaimName string `json:"claimName" yaml:"claimName"`
	// ReadOnly is always in force.
	// +kubebuilder:validation:XValidation:rule="self",message="a fork cannot copy a volume, so a sandbox's volumes are read-only"
	ReadOnly *bool `json:"readOnly,omitempty" yaml:"readOnly"`
}

// ImageVolume has the files of a container image.
type ImageVolume struct {
	Reference string `json:"reference" yaml:"reference"`
	// +kubebuilder:validation:Enum=Always;Never;IfNotPresent
	PullPolicy string `json:"pullPolicy,omitempty" yaml:"pullPolicy"`
}

// VolumeMount puts a volume into a sandbox.
type VolumeMount struct {
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name" yaml:"name"`
	// +kubebuilder:validation:MaxLength=4096
	// +kubebuilder:validation:Pattern=`^/`
	MountPath string `json:"mountPath" yaml:"mountPath"`
	SubPath   string `json:"subPath,omitempty" yaml:"subPath"`
	// ReadOnly is always in force.
	// +kubebuilder:validation:XValidation:rule="self",message="a fork cannot copy a volume, so a sandbox's volumes are read-only"
	ReadOnly *bool `json:"readOnly,omitempty" yaml:"readOnly"`
}
