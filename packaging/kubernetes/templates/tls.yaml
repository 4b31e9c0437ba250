{{- if .Values.tls.generate }}
{{- /* What exists is kept, so that an upgrade changes no certificate that still fits. */}}
{{- $namespace := .Release.Namespace }}
{{- $old := lookup "v1" "Secret" $namespace "edera-ca" }}
{{- $ca := dict }}
{{- if $old }}
{{- $ca = buildCustomCert (index $old.data "tls.crt") (index $old.data "tls.key") }}
{{- else }}
{{- $ca = genCA "edera" 3650 }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {name: edera-ca}
type: kubernetes.io/tls
data: {tls.crt: {{ b64enc $ca.Cert }}, tls.key: {{ b64enc $ca.Key }}}

{{- $names := dict "edera-node" (list "edera-node") "edera-control" (list "edera-control") "edera-metrics" (list "edera-metrics") }}
{{- if not .Values.gateway.tlsSecret }}
{{- $hosts := concat (list (printf "edera-gateway.%s.svc" $namespace) "localhost") .Values.gateway.hosts }}
{{- with .Values.gateway.domain }}
{{- $domain := regexReplaceAll ":[0-9]+$" . "" }}
{{- $hosts = concat $hosts (list $domain (printf "*.%s" $domain)) }}
{{- end }}
{{- range $hosts }}
{{- if has . (list "edera-node" "edera-control" "edera-metrics") }}{{ fail (printf "%s is a name of the node API, which the gateway must not have" .) }}{{ end }}
{{- end }}
{{- $_ := set $names "edera-gateway" (uniq $hosts) }}
{{- end }}

{{- range $name, $hosts := $names }}
{{- $made := printf "%s %s" (sha256sum $ca.Cert | trunc 16) (join "," $hosts) }}
{{- $secret := lookup "v1" "Secret" $namespace (printf "%s-tls" $name) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-tls
  annotations: {sandbox.edera.dev/made-for: {{ quote $made }}}
type: kubernetes.io/tls
{{- if eq (dig "metadata" "annotations" "sandbox.edera.dev/made-for" "" $secret) $made }}
data: {{ toJson $secret.data }}
{{- else }}
{{- $pair := genSignedCert $name nil $hosts (int $.Values.tls.days) $ca }}
data: {ca.crt: {{ b64enc $ca.Cert }}, tls.crt: {{ b64enc $pair.Cert }}, tls.key: {{ b64enc $pair.Key }}}
{{- end }}
{{- end }}
{{- else if not .Values.gateway.tlsSecret }}
{{- fail "with tls.generate off, set gateway.tlsSecret" }}
{{- end }}
