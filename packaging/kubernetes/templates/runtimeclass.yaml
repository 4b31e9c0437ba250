apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: edera
handler: edera
overhead:
  podFixed:
    # A zone's kernel and edera-init.
    memory: 128Mi
scheduling:
  nodeSelector:
    sandbox.edera.dev/runtime: "true"
