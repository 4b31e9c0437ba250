---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: capabilities.sandbox.edera.dev
spec:
  group: sandbox.edera.dev
  names:
    categories:
    - edera
    kind: Capability
    listKind: CapabilityList
    plural: capabilities
    shortNames:
    - cap
    singular: capability
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Capability is a named set of permissions, which the controller
          gives to the nodes whose pods need it.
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
            description: |-
              CapabilitySpec lists what a capability allows. It mirrors capability.Spec with types
              that accept any text, because one object that cannot be decoded would keep the
              controller from listing the others.
            properties:
              egress:
                items:
                  description: Egress allows connections from the pod.
                  properties:
                    cidrs:
                      items:
                        type: string
                      minItems: 1
                      type: array
                    hosts:
                      items:
                        type: string
                      minItems: 1
                      type: array
                    internet:
                      type: boolean
                    opaque:
                      type: boolean
                    ports:
                      items:
                        anyOf:
                        - type: integer
                        - type: string
                        x-kubernetes-int-or-string: true
                      minItems: 1
                      type: array
                    protocol:
                      enum:
                      - TCP
                      - UDP
                      - tcp
                      - udp
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: 'the entry needs hosts, cidrs or internet: true'
                    rule: has(self.hosts) || has(self.cidrs) || self.?internet.orValue(false)
                minItems: 1
                type: array
              http:
                items:
                  description: HTTP allows requests, which dom0 reads and passes on.
                  properties:
                    caBundle:
                      type: string
                    credential:
                      description: Credential is a header that dom0 adds to each allowed
                        request.
                      properties:
                        header:
                          type: string
                        prefix:
                          type: string
                        secretKeyRef:
                          description: SecretKeyRef names a value of a Secret in the
                            capability's namespace.
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                          required:
                          - key
                          - name
                          type: object
                        username:
                          type: string
                      required:
                      - secretKeyRef
                      type: object
                    hosts:
                      items:
                        type: string
                      minItems: 1
                      type: array
                    plaintext:
                      type: boolean
                    ports:
                      items:
                        anyOf:
                        - type: integer
                        - type: string
                        x-kubernetes-int-or-string: true
                      minItems: 1
                      type: array
                    rules:
                      items:
                        description: Rule allows the requests that have one of its
                          methods and one of its paths.
                        properties:
                          methods:
                            items:
                              type: string
                            minItems: 1
                            type: array
                          paths:
                            items:
                              type: string
                            minItems: 1
                            type: array
                        type: object
                      minItems: 1
                      type: array
                  required:
                  - hosts
                  type: object
                minItems: 1
                type: array
              ingress:
                items:
                  description: Ingress allows connections to the pod.
                  properties:
                    cidrs:
                      items:
                        type: string
                      minItems: 1
                      type: array
                    ports:
                      items:
                        anyOf:
                        - type: integer
                        - type: string
                        x-kubernetes-int-or-string: true
                      minItems: 1
                      type: array
                    protocol:
                      enum:
                      - TCP
                      - UDP
                      - tcp
                      - udp
                      type: string
                  required:
                  - cidrs
                  type: object
                minItems: 1
                type: array
            type: object
          status:
            description: CapabilityStatus says whether the nodes have a capability.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
