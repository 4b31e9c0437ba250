{{- /* Once the controller is gone, a Job removes its finalizers and budgets. Sandboxes and snapshots stay. */}}
{{- define "edera.releaseRules" -}}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings]
  resourceNames: [edera-controller]
  verbs: [get]
- apiGroups: [sandbox.edera.dev]
  resources: [sandboxes, sandboxsessions, snapshots, forks, builds, capabilities]
  verbs: [get, list, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, patch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  resourceNames: [edera-sandboxes]
  verbs: [delete]
{{- end }}

{{- $rules := include "edera.releaseRules" . | fromYamlArray }}
{{ include "edera.hook" (dict "root" . "name" "edera-release" "events" "post-delete"
  "args" (list "--release") "role" "ClusterRole" "rules" $rules) }}
