# The dev node serves a small package index at its own address.
apiVersion: sandbox.edera.dev/v1alpha1
kind: Capability
metadata:
  name: package-index
spec:
  egress:
    - cidrs: [10.0.2.15]
      ports: [8801]
      protocol: TCP
---
# The dev node has no internet access, so this capability replaces the one in
# ../capabilities/github.yaml. It allows a stand-in server on the node.
apiVersion: sandbox.edera.dev/v1alpha1
kind: Capability
metadata:
  name: talk-to-github
spec:
  egress:
    - cidrs: [10.0.2.15]
      ports: [8802]
      protocol: TCP
