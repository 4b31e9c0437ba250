# The README's program uses this one.
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: base}
spec:
  image: edera.test/busybox:latest
  memory: {request: 16Mi, limit: 256Mi}
  timeoutSeconds: 7200
  env: {GREETING: from the template}
  files: [{path: greet, executable: true, content: "#!/bin/sh\necho hello $GREETING\n"}]
---
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: workload}
spec:
  image: edera.test/workload:latest
  memory: {request: 16Mi, limit: 256Mi}
  timeoutSeconds: 7200
  capabilities: {default: [api], allowed: [second-port]}
