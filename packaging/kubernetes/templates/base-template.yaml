{{- range .Values.baseTemplate.namespaces }}
---
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata:
  name: base
  namespace: {{ quote . }}
spec: {{ toJson $.Values.baseTemplate.spec }}
{{- end }}
