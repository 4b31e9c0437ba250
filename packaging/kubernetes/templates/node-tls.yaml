{{- $self := list . "edera-node-tls" -}}
# edera-node is no pod, so this keeps its certificate on each node's disk.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: edera-node-tls
  labels: {{- include "edera.labels" $self | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "edera.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "edera.labels" $self | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {node-restriction.kubernetes.io/edera: "true"}
      tolerations: [{operator: Exists}]
      securityContext: {runAsUser: 0, runAsGroup: 0}
      {{- include "edera.pullSecrets" . | nindent 6 }}
      containers:
        - name: copy
          {{- include "edera.container" (list . "edera-controller") | nindent 10 }}
          args: [--copy-tls-to=/node]
          resources:
            requests: {cpu: 1m, memory: 32Mi}
          volumeMounts:
            - {name: secret, mountPath: /etc/edera/tls, readOnly: true}
            - {name: node, mountPath: /node}
      volumes:
        - {name: secret, secret: {secretName: edera-node-tls, defaultMode: 0400}}
        - {name: node, hostPath: {path: /etc/edera/tls, type: DirectoryOrCreate}}
