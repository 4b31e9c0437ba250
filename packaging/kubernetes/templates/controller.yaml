{{- $values := .Values.controller }}
{{- $self := list . "edera-controller" $values -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edera-controller
  labels: {{- include "edera.labels" $self | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  progressDeadlineSeconds: {{ .Values.progressDeadlineSeconds }}
  selector:
    matchLabels: {{- include "edera.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "edera.labels" $self | nindent 8 }}
    spec:
      {{- include "edera.pod" $self | nindent 6 }}
      containers:
        - name: controller
          {{- include "edera.container" $self | nindent 10 }}
          args:
            - --probes=:8081
            - --leader-namespace={{ .Release.Namespace }}
            - {{ printf "--registry=%s" $values.registry | quote }}
            - --metrics=:9090
            - --webhook-tls=/etc/edera/webhook
            {{- with $values.capabilityLease }}
            - --capability-lease={{ . }}
            {{- end }}
          ports: [{name: metrics, containerPort: 9090}, {name: webhook, containerPort: 9443}]
          env: [{name: DOCKER_CONFIG, value: /etc/edera/registry}]
          resources: {{ toJson $values.resources }}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 10
          volumeMounts:
            - {name: node-api, mountPath: /etc/edera/tls, readOnly: true}
            - {name: webhook, mountPath: /etc/edera/webhook, readOnly: true}
            {{- if $values.registrySecret }}
            - {name: registry, mountPath: /etc/edera/registry, readOnly: true}
            {{- end }}
      volumes:
        - {name: node-api, secret: {secretName: edera-control-tls, defaultMode: 0440}}
        - {name: webhook, secret: {secretName: edera-controller-tls, defaultMode: 0440}}
        {{- with $values.registrySecret }}
        - {name: registry, secret: {secretName: {{ quote . }}, defaultMode: 0440, items: [{key: .dockerconfigjson, path: config.json}]}}
        {{- end }}
