{{- with .Values.monitoring }}
{{- if .dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: edera-dashboard
  labels:
    {{- include "edera.labels" (list $ "edera-dashboard") | nindent 4 }}
    grafana_dashboard: "1"
data:
  edera.json: {{ $.Files.Get "dashboard.json" | quote }}
{{- end }}
{{- if .podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: edera
  labels: {{ toJson .podMonitorLabels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/part-of: edera}
  podMetricsEndpoints: [{port: metrics}]
{{- end }}
{{- end }}
