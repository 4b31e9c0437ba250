apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata: {name: warm}
spec:
  podTemplate:
    spec:
      runtimeClassName: edera
      terminationGracePeriodSeconds: 1
      containers: [{name: agent, image: "edera.test/busybox:latest", imagePullPolicy: Never, command: [sleep, inf]}]
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata: {name: warm}
spec:
  replicas: 1
  sandboxTemplateRef: {name: warm}
