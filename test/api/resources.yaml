# What each test's namespace has, beside the example's capabilities.
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: small}
spec:
  image: edera.test/busybox:latest
  memory: {request: 16Mi, limit: 256Mi}
  timeoutSeconds: 3600
  env: {FROM: template}
  capabilities: {default: [package-index], allowed: [talk-to-github]}
  files: [{path: hello, executable: true, content: "#!/bin/sh\necho hello from $(hostname)\n"}]
