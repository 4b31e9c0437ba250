# The demo compares with this template. No standby pod has its size, so its sandboxes get new pods.
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata:
  name: fresh
spec:
  image: edera.test/python:latest
  memory: {request: 32Mi, limit: 500Mi}
