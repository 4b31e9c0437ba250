{{- $values := .Values.gateway }}
{{- $drain := dig "drainSeconds" 300 $values | int }}
{{- /* Proxies and load balancers get this many seconds to learn that a replica is leaving. */}}
{{- $delay := 15 }}
{{- $self := list . "edera-gateway" $values -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edera-gateway
  labels: {{- include "edera.labels" $self | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  progressDeadlineSeconds: {{ .Values.progressDeadlineSeconds }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "edera.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "edera.labels" $self | nindent 8 }}
    spec:
      {{- include "edera.pod" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $delay $drain 10 }}
      containers:
        - name: gateway
          {{- include "edera.container" $self | nindent 10 }}
          args:
            - --backend=kubernetes
            - --listen=:8800
            - --tls=/etc/edera/https
            - --start-timeout={{ $values.startTimeout }}
            - {{ printf "--domain=%s" $values.domain | quote }}
            - --drain-delay={{ $delay }}s
            - --drain-timeout={{ $drain }}s
            - --metrics=:9090
          ports: [{name: https, containerPort: 8800}, {name: metrics, containerPort: 9090}]
          resources: {{ toJson $values.resources }}
          readinessProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            periodSeconds: 20
          volumeMounts:
            - {name: node-api, mountPath: /etc/edera/tls, readOnly: true}
            - {name: https, mountPath: /etc/edera/https, readOnly: true}
      volumes:
        - {name: node-api, secret: {secretName: edera-control-tls, defaultMode: 0440}}
        - {name: https, secret: {secretName: {{ $values.tlsSecret | default "edera-gateway-tls" | quote }}, defaultMode: 0440}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: edera-gateway
  labels: {{- include "edera.labels" $self | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "edera.labels" $self | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: edera-gateway
  labels: {{- include "edera.labels" $self | nindent 4 }}
spec:
  type: {{ $values.serviceType }}
  selector: {{- include "edera.labels" $self | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: https}]
