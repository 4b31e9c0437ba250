{{- range list "edera-controller" "edera-gateway" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ . }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects: [{kind: ServiceAccount, name: {{ . }}, namespace: {{ quote $.Release.Namespace }}}]
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: edera-controller}
rules:
  - apiGroups: [sandbox.edera.dev]
    resources: [sandboxes, snapshots, builds]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [sandbox.edera.dev]
    resources: [forks, sandboxsessions]
    verbs: [get, list, watch, update, delete]
  - apiGroups: [sandbox.edera.dev]
    resources: [capabilities]
    verbs: [get, list, watch, update]
  - apiGroups: [sandbox.edera.dev]
    resources: [sandboxtemplates]
    verbs: [get, list, watch]
  - apiGroups: [sandbox.edera.dev]
    resources: [sandboxes/status, snapshots/status, forks/status, builds/status, sandboxsessions/status, capabilities/status]
    verbs: [patch]
  # For owner references that block deletion.
  - apiGroups: [sandbox.edera.dev]
    resources: [sandboxes/finalizers, forks/finalizers, sandboxsessions/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # To let the deletion of a namespace go on as soon as its zones have ended.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces/status]
    verbs: [patch]
  # Those that Capabilities name. It cannot list them.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # To tell whether a pod that keeps its state still has the same volumes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # To give its webhook the certificate authority.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [edera]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: edera-gateway}
rules:
  - apiGroups: [sandbox.edera.dev]
    resources: [sandboxes, snapshots, forks, builds]
    verbs: [get, list, create, update, delete]
  - apiGroups: [sandbox.edera.dev]
    resources: [sandboxtemplates, capabilities, apikeys]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # The controller's events tell why a sandbox that is gone has ended.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: edera-controller}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [edera-controller]
    verbs: [get, update]
  # The root of the sandboxes' identities.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [edera-identity]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: edera-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: edera-controller}
subjects: [{kind: ServiceAccount, name: edera-controller, namespace: {{ quote .Release.Namespace }}}]
