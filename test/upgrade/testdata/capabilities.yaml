apiVersion: v1
kind: Secret
metadata: {name: api}
stringData: {token: stored-secret}
---
apiVersion: sandbox.edera.dev/v1alpha1
kind: Capability
metadata: {name: api}
spec:
  http:
    - hosts: [api.upgrade.test]
      plaintext: true
      rules:
        - methods: [GET]
          paths: [/public/**]
      credential:
        secretKeyRef: {name: api, key: token}
---
apiVersion: sandbox.edera.dev/v1alpha1
kind: Capability
metadata: {name: second-port}
spec:
  egress:
    - cidrs: [192.168.77.2]
      ports: [81]
      protocol: TCP
