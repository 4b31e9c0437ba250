---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: apikeys.sandbox.edera.dev
spec:
  group: sandbox.edera.dev
  names:
    categories:
    - edera
    kind: APIKey
    listKind: APIKeyList
    plural: apikeys
    singular: apikey
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.maxSandboxes
      name: Sandboxes
      type: integer
    - jsonPath: .spec.maxSnapshotBytes
      name: Snapshots
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: APIKey lets its holder use the sandboxes and snapshots of its
          namespace through the gateway.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: APIKeySpec holds the digest of a key, and the key's limits.
            properties:
              maxForkCount:
                format: int32
                maximum: 100
                minimum: 1
                type: integer
              maxSandboxes:
                description: MaxSandboxes limits the number of the key's sandboxes,
                  not counting suspended and failed ones.
                format: int32
                minimum: 1
                type: integer
              maxSnapshotBytes:
                description: MaxSnapshotBytes limits the total size of the key's snapshots
                  and suspended sandboxes.
                maxLength: 32
                pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: the size must be above zero
                  rule: '(type(self) == int ? quantity(''0'').add(self) : quantity(self)).isGreaterThan(quantity(''0''))'
                - message: the value must be a size of at most 1Ei, such as 512Mi
                    or 1.5Gi
                  rule: '[type(self) == int ? quantity(''0'').add(self) : quantity(self)].all(q,
                    q.compareTo(quantity(''0'')) == 0 || !q.isLessThan(quantity(''1''))
                    && !q.isGreaterThan(quantity(''1Ei'')))'
              maxUploadBytes:
                description: MaxUploadBytes limits the size of one request to a sandbox.
                maxLength: 32
                pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: the size must be above zero
                  rule: '(type(self) == int ? quantity(''0'').add(self) : quantity(self)).isGreaterThan(quantity(''0''))'
                - message: the value must be a size of at most 1Ei, such as 512Mi
                    or 1.5Gi
                  rule: '[type(self) == int ? quantity(''0'').add(self) : quantity(self)].all(q,
                    q.compareTo(quantity(''0'')) == 0 || !q.isLessThan(quantity(''1''))
                    && !q.isGreaterThan(quantity(''1Ei'')))'
              sha256:
                description: SHA256 is the key's digest. Tokens for single sandboxes
                  are derived from it, so keep it secret.
                pattern: ^[0-9a-f]{64}$
                type: string
            required:
            - maxForkCount
            - maxSandboxes
            - maxSnapshotBytes
            - maxUploadBytes
            - sha256
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must be a DNS label of up to 63 characters
          rule: self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources: {}
