apiVersion: v1
kind: Secret
metadata:
  name: github
stringData:
  token: replace-me
---
apiVersion: sandbox.edera.dev/v1alpha1
kind: Capability
metadata:
  name: talk-to-github
spec:
  egress:
    - hosts: ["*.githubusercontent.com"]
  http:
    - hosts: [api.github.com]
      rules:
        - methods: [GET]
          paths: [/repos/example/**]
        - methods: [POST]
          paths: [/repos/example/*/issues]
      credential:
        secretKeyRef: {name: github, key: token}
    - hosts: [github.com]
      rules:
        - paths: [/example/*/info/refs, /example/*/git-upload-pack]
      credential:
        secretKeyRef: {name: github, key: token}
        username: x-access-token
---
apiVersion: sandbox.edera.dev/v1alpha1
kind: Capability
metadata:
  name: database
spec:
  egress:
    - cidrs: [10.20.0.0/24, "fd00:20::/64"]
      ports: [5432]
      protocol: TCP
