apiVersion: v1
kind: Service
metadata:
  name: edera-controller
  labels: {{- include "edera.labels" (list . "edera-controller") | nindent 4 }}
spec:
  selector: {{- include "edera.labels" (list . "edera-controller") | nindent 4 }}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
---
# This gives a pod that starts from a Snapshot an affinity for the nodes that can get it. It sees no other pod.
# The controller fills in the certificate authority.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: edera
webhooks:
  {{- /* A pod that keeps its state cannot start without the controller anyway. The others may name a snapshot of a node. */}}
  {{- $onStop := "'dev.edera/on-stop' in object.metadata.?annotations.orValue({})" }}
  {{- $restored := printf "'dev.edera/restore-from' in object.metadata.?annotations.orValue({}) && !(%s)" $onStop }}
  {{- range list (list "on-stop" $onStop "Fail") (list "restore-from" $restored "Ignore") }}
  - name: {{ index . 0 }}.sandbox.edera.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ index . 2 }}
    clientConfig:
      service: {namespace: {{ quote $.Release.Namespace }}, name: edera-controller, path: /steer}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchExpressions:
        - {key: sandbox.edera.dev/sandbox, operator: DoesNotExist}
        - {key: sandbox.edera.dev/fork, operator: DoesNotExist}
    matchConditions:
      - {name: annotated, expression: {{ index . 1 | quote }}}
  {{- end }}
