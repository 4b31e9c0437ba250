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
