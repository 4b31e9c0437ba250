{{- /* "helm upgrade --reuse-values" brings no default for a value that the installed chart lacks. */}}
{{- $values := .Values.shippedTemplates | default dict }}
{{- range $namespace := $values.namespaces }}
{{- range $file, $_ := $.Files.Glob "shipped/*.yaml" }}
{{- $image := printf "%s/${1}:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) }}
{{- $template := regexReplaceAll "edera\\.local/([a-z-]+):dev" ($.Files.Get $file) $image | fromYaml }}
{{- $name := $template.metadata.name }}
{{- /* A namespace that has a base from baseTemplate keeps it. */}}
{{- if not (and (eq $name "base") (has $namespace $.Values.baseTemplate.namespaces)) }}
---
apiVersion: {{ $template.apiVersion }}
kind: {{ $template.kind }}
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
spec: {{ mergeOverwrite $template.spec (dig "specs" $name dict $values | deepCopy) | toJson }}
{{- end }}
{{- end }}
{{- end }}
