package v1alpha1

const (
	// PVHLabel is "true" on the nodes that can run PVH zones.
	PVHLabel = Group + "/pvh"
	// StateLabel is on the Snapshot of a pod that was suspended at its stop. Its value is a digest of the pod's name.
	StateLabel = Group + "/state-of"
	// GivenToAnnotation is on such a Snapshot once a pod may have resumed it. It names that pod's node.
	GivenToAnnotation = Group + "/given-to"
	// SavedAsAnnotation is on the stopped pod, and names that Snapshot.
	SavedAsAnnotation = Group + "/saved-as"
	// KeptAnnotation lists the annotations by which the controller keeps autoscalers from removing a node.
	KeptAnnotation = Group + "/kept-by"
)
