---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: forks.sandbox.edera.dev
spec:
  group: sandbox.edera.dev
  names:
    categories:
    - edera
    kind: Fork
    listKind: ForkList
    plural: forks
    singular: fork
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.sandbox
      name: Sandbox
      type: string
    - jsonPath: .spec.pod
      name: Pod
      type: string
    - jsonPath: .spec.count
      name: Count
      type: integer
    - jsonPath: .status.started
      name: Started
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
        description: Fork makes copies of a running sandbox or pod, once. The copies
          remain when the Fork is deleted.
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
            description: ForkSpec says what to copy, and how many times.
            properties:
              child:
                description: Child holds the settings of every child. Children do
                  not inherit the parent's grants.
                properties:
                  capabilities:
                    description: Capabilities are granted in addition to the template's
                      defaults. The template must allow them.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  env:
                    additionalProperties:
                      type: string
                    description: Env is added to the source's environment for each
                      command.
                    type: object
                  metadata:
                    additionalProperties:
                      type: string
                    description: Metadata holds any keys and values that the sandbox's
                      owner wants to attach.
                    type: object
                  public:
                    description: Public makes the gateway let anybody reach the template's
                      public ports.
                    type: boolean
                  renewOnUse:
                    description: RenewOnUse makes the gateway renew the timeout while
                      the sandbox is in use.
                    type: boolean
                  resumeOnUse:
                    description: ResumeOnUse makes the gateway resume a suspended
                      sandbox when a request for it arrives.
                    type: boolean
                  startTimeoutSeconds:
                    description: StartTimeoutSeconds, if set, fails the sandbox if
                      its first pod is not running within that time.
                    format: int32
                    minimum: 1
                    type: integer
                  suspendOnTimeout:
                    description: SuspendOnTimeout suspends the sandbox at its timeout
                      instead of deleting it.
                    type: boolean
                  timeoutSeconds:
                    description: TimeoutSeconds, if set, ends or suspends the sandbox
                      that long after it last started, resumed or was renewed.
                    format: int32
                    minimum: 1
                    type: integer
                  wakeAfterTimeout:
                    description: WakeAfterTimeout makes the gateway resume the sandbox
                      on its next use, if its timeout has suspended it.
                    type: boolean
                  withoutDefaults:
                    description: WithoutDefaults leaves the template's default grants
                      out.
                    type: boolean
                type: object
              childEnv:
                description: ChildEnv is added to Child.Env. Its first entry is for
                  the first child, and so on.
                items:
                  additionalProperties:
                    type: string
                  type: object
                maxItems: 100
                type: array
              count:
                format: int32
                maximum: 100
                minimum: 1
                type: integer
              keep:
                description: |-
                  Keep, if set, keeps the fork's Snapshot after the children have started. The
                  Snapshot has the fork's name.
                properties:
                  alias:
                    maxLength: 128
                    type: string
                  ttlSeconds:
                    format: int32
                    minimum: 1
                    type: integer
                type: object
              pod:
                description: Pod names an ordinary pod in a zone. Its children are
                  pods too, and of their settings only the capabilities apply.
                maxLength: 253
                minLength: 1
                type: string
              sandbox:
                maxLength: 63
                minLength: 1
                type: string
              ttlSecondsAfterFinished:
                description: TTLSecondsAfterFinished, if set, deletes the Fork that
                  long after it has finished.
                format: int32
                minimum: 1
                type: integer
            required:
            - count
            type: object
            x-kubernetes-validations:
            - message: the spec needs either a sandbox or a pod
              rule: has(self.sandbox) != has(self.pod)
            - message: the sandbox, the pod and the count cannot change
              rule: 'has(self.pod) == has(oldSelf.pod) && (has(self.pod) ? self.pod
                == oldSelf.pod : self.sandbox == oldSelf.sandbox) && self.count ==
                oldSelf.count'
          status:
            description: ForkStatus is the observed state of a fork.
            properties:
              children:
                description: Children is set once all of the children have been created.
                items:
                  description: Child is one sandbox or pod of a fork.
                  properties:
                    message:
                      type: string
                    name:
                      type: string
                    reason:
                      description: Reason and Message are set if the child has failed.
                      type: string
                    started:
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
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
              message:
                description: Message says why the object has failed, or what it is
                  waiting for.
                type: string
              observedGeneration:
                description: ObservedGeneration is the latest generation whose spec
                  has been carried out.
                format: int64
                type: integer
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
              started:
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must be a DNS label of up to 48 characters
          rule: self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,46}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
