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
    sandbox.edera.dev/runtime: "true"
