{{/* Each takes a list of the root and a program's name. */}}

{{- define "edera.labels" -}}
app.kubernetes.io/name: {{ index . 1 }}
app.kubernetes.io/part-of: edera
{{- end }}

{{- define "edera.container" -}}
{{- $root := index . 0 }}
{{- $repository := required "set image.repository to where you have pushed the images" $root.Values.image.repository -}}
image: {{ printf "%s/%s:%s" $repository (index . 1) ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "edera.pullSecrets" -}}
imagePullSecrets: [{{ range .Values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- end }}

{{/* The part of a pod that the controller and the gateway have in common. The third is its values. */}}
{{- define "edera.pod" -}}
serviceAccountName: {{ index . 1 }}
enableServiceLinks: false
securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}
nodeSelector: {{ toJson (index . 2).nodeSelector }}
tolerations: {{ toJson (index . 2).tolerations }}
{{ include "edera.pullSecrets" (index . 0) }}
{{- end }}

{{/*
A Job that runs the controller's program as a hook, with an account of its own. It takes a dict of
root, name, events, args, role (Role or ClusterRole) and rules.
*/}}
{{- define "edera.hook" -}}
{{- $values := .root.Values.controller }}
{{- $self := list .root .name $values }}
{{- $hook := dict "helm.sh/hook" .events "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := dict "name" .name "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $first }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .role }}
metadata: {{ toJson $first }}
rules: {{ toJson .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .role }}Binding
metadata: {{ toJson $first }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .role }}, name: {{ .name }}}
subjects: [{kind: ServiceAccount, name: {{ .name }}, namespace: {{ quote .root.Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  annotations: {{ toJson $hook }}
  labels: {{- include "edera.labels" $self | nindent 4 }}
spec:
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        {{- include "edera.labels" $self | nindent 8 }}
        # A mesh's sidecar would keep the Job from ending.
        sidecar.istio.io/inject: "false"
      annotations: {linkerd.io/inject: disabled}
    spec:
      {{- include "edera.pod" $self | nindent 6 }}
      restartPolicy: OnFailure
      containers:
        - name: hook
          {{- include "edera.container" (list .root "edera-controller") | nindent 10 }}
          args: {{ toJson .args }}
          resources: {{ toJson $values.resources }}
{{- end }}
