apiVersion: agents.x-k8s.io/v1beta1
kind: Sandbox
metadata: {name: agent}
spec:
  podTemplate:
    spec:
      runtimeClassName: edera
      terminationGracePeriodSeconds: 1
      containers: [{name: agent, image: "edera.test/busybox:latest", imagePullPolicy: Never, command: [sleep, inf]}]
