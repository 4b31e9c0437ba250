---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: sandboxsessions.sandbox.edera.dev
spec:
  group: sandbox.edera.dev
  names:
    categories:
    - edera
    kind: SandboxSession
    listKind: SandboxSessionList
    plural: sandboxsessions
    shortNames:
    - sbs
    singular: sandboxsession
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.exitCode
      name: Exit
      type: integer
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: SandboxSession runs one command to completion in a sandbox of
          its own, like a Job.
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
            description: SandboxSessionSpec describes the command of a session, and
              the sandbox that runs it.
            properties:
              activeDeadlineSeconds:
                description: ActiveDeadlineSeconds, if set, fails a session that has
                  not finished that long after its creation.
                format: int32
                minimum: 1
                type: integer
              capabilities:
                items:
                  type: string
                maxItems: 64
                type: array
              command:
                description: Command is a program and its arguments. It is never run
                  twice.
                items:
                  type: string
                minItems: 1
                type: array
              env:
                additionalProperties:
                  type: string
                type: object
              snapshot:
                maxLength: 200
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: the value cannot change
                  rule: self == oldSelf
              template:
                maxLength: 200
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: the value cannot change
                  rule: self == oldSelf
              ttlSecondsAfterFinished:
                format: int32
                minimum: 1
                type: integer
            required:
            - command
            type: object
            x-kubernetes-validations:
            - message: the spec needs either a template or a snapshot
              rule: has(self.template) != has(self.snapshot)
            - message: the value cannot change
              rule: self == oldSelf
          status:
            description: SandboxSessionStatus is the observed state of a session.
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
              exitCode:
                format: int32
                type: integer
              message:
                description: Message says why the object has failed, or what it is
                  waiting for.
                type: string
              observedGeneration:
                description: ObservedGeneration is the latest generation whose spec
                  has been carried out.
                format: int64
                type: integer
              output:
                description: Output is the last 16 KiB of the command's standard output
                  and standard error.
                type: string
              phase:
                description: Phase is the stage that an object has reached.
                type: string
              reason:
                description: Reason is the kind of the error that has led to Failed.
                type: string
              since:
                description: Since is when the phase began.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must be a DNS label of up to 52 characters
          rule: self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,50}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
