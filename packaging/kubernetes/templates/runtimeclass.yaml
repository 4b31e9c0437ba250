apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: edera
handler: edera
overhead:
  podFixed:
    # What Xen counts for a zone with no container, once it has settled.
    memory: 144Mi
scheduling:
  nodeSelector:
    node-restriction.kubernetes.io/edera: "true"
  tolerations:
    - {key: sandbox.edera.dev/zones, operator: Equal, value: "true", effect: NoSchedule}
