{{- /* A Job makes the certificates, so that the rendered chart is the same each time and has no key. */}}
{{- define "edera.certificateRules" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [edera-ca, edera-node-tls, edera-control-tls, edera-metrics-tls, edera-gateway-tls, edera-controller-tls]
  verbs: [get, update]
{{- end }}

{{- if .Values.tls.generate }}
{{- $hosts := list }}
{{- if not .Values.gateway.tlsSecret }}
{{- $hosts = concat (list (printf "edera-gateway.%s.svc" .Release.Namespace) "localhost") .Values.gateway.hosts }}
{{- with .Values.gateway.domain }}
{{- $domain := regexReplaceAll ":[0-9]+$" . "" }}
{{- $hosts = concat $hosts (list $domain (printf "*.%s" $domain)) }}
{{- end }}
{{- range $hosts }}
{{- if has . (list "edera-node" "edera-control" "edera-metrics") }}{{ fail (printf "%s is a name of the node API, which the gateway must not have" .) }}{{ end }}
{{- end }}
{{- end }}
{{- $args := list
  (printf "--make-certificates-in=%s" .Release.Namespace)
  (printf "--gateway-names=%s" (uniq $hosts | join ","))
  (printf "--certificate-days=%d" (int .Values.tls.days)) }}
{{- $rules := include "edera.certificateRules" . | fromYamlArray }}
{{ include "edera.hook" (dict "root" . "name" "edera-certificates" "events" "pre-install,pre-upgrade"
  "args" $args "role" "Role" "rules" $rules) }}
{{- else if not .Values.gateway.tlsSecret }}
{{- fail "with tls.generate off, set gateway.tlsSecret" }}
{{- end }}
