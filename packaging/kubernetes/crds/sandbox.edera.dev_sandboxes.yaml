---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: sandboxes.sandbox.edera.dev
spec:
  group: sandbox.edera.dev
  names:
    categories:
    - edera
    kind: Sandbox
    listKind: SandboxList
    plural: sandboxes
    shortNames:
    - sbx
    singular: sandbox
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.origin.template
      name: Template
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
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
        description: Sandbox is a zone that runs commands. While it is suspended it
          has no pod.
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
            description: SandboxSpec is what a sandbox is to be.
            properties:
              capabilities:
                description: Capabilities are granted beside the template's defaults,
                  and it must allow them.
                items:
                  type: string
                maxItems: 64
                type: array
              env:
                additionalProperties:
                  type: string
                description: Env is added to the source's, for each command.
                type: object
              metadata:
                additionalProperties:
                  type: string
                description: Metadata is its owner's own.
                type: object
              renewOnUse:
                description: RenewOnUse makes the gateway renew it while it is in
                  use.
                type: boolean
              renewedAt:
                description: RenewedAt starts the timeout again.
                format: date-time
                type: string
              resumeOnUse:
                description: ResumeOnUse makes the gateway resume it for a request.
                type: boolean
              snapshot:
                maxLength: 200
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: it cannot change
                  rule: self == oldSelf
              startTimeoutSeconds:
                description: StartTimeoutSeconds fails it if its first pod is not
                  running by then.
                format: int32
                minimum: 1
                type: integer
              suspendOnTimeout:
                description: SuspendOnTimeout suspends it then, where it would be
                  deleted.
                type: boolean
              suspended:
                description: Suspended saves the sandbox and frees its memory. Clearing
                  it resumes the sandbox.
                type: boolean
              template:
                maxLength: 200
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: it cannot change
                  rule: self == oldSelf
              timeoutSeconds:
                description: TimeoutSeconds ends it that long after it has started,
                  resumed or been renewed.
                format: int32
                minimum: 1
                type: integer
              withoutDefaults:
                description: WithoutDefaults leaves the template's default grants
                  out.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: it needs either a template or a snapshot
              rule: has(self.template) != has(self.snapshot)
            - message: its source cannot change
              rule: has(self.template) == has(oldSelf.template)
          status:
            description: SandboxStatus is how a sandbox stands.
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
              defaults:
                description: Defaults are the template's default grants, as they were
                  at the start.
                items:
                  type: string
                type: array
              granted:
                description: Granted is what is in force.
                items:
                  type: string
                type: array
              life:
                description: Life numbers its present pod, or its next.
                format: int32
                type: integer
              message:
                description: Message says why it has failed, or what it is waiting
                  for.
                type: string
              node:
                description: Node is where its pod is.
                type: string
              observedGeneration:
                description: ObservedGeneration is the last one whose spec has been
                  carried out.
                format: int64
                type: integer
              obsolete:
                description: Obsolete is what it has resumed from, until that has
                  been removed.
                items:
                  description: Stored says where saved memory and disks are.
                  properties:
                    bytes:
                      description: Bytes is its size without its image.
                      format: int64
                      type: integer
                    cpu:
                      description: CPU is the label of the nodes that can restore
                        it.
                      type: string
                    name:
                      description: Name is the one that the nodes' stores have it
                        under.
                      type: string
                    nodes:
                      description: Nodes may have it. The first is where it was taken.
                      items:
                        type: string
                      minItems: 1
                      type: array
                    reference:
                      description: Reference is set once the registry has it.
                      type: string
                    taken:
                      description: Taken is set once it is whole.
                      format: date-time
                      type: string
                  required:
                  - name
                  - nodes
                  type: object
                type: array
              origin:
                description: Origin is what the first sandbox of a lineage took from
                  its template.
                properties:
                  cpus:
                    description: CPUs is the number of vCPUs.
                    format: int32
                    minimum: 1
                    type: integer
                  env:
                    additionalProperties:
                      type: string
                    type: object
                  image:
                    description: Image may be any. Its entry point is not run.
                    minLength: 1
                    type: string
                  memory:
                    description: Memory is that of a sandbox's processes.
                    properties:
                      limit:
                        description: Limit is 1Gi if absent.
                        maxLength: 8
                        pattern: ^[1-9][0-9]{0,5}(Mi|Gi|M|G)$
                        type: string
                      request:
                        description: Request is what the scheduler counts; 64Mi if
                          absent.
                        maxLength: 8
                        pattern: ^[1-9][0-9]{0,5}(Mi|Gi|M|G)$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: the request is above the limit
                      rule: '!has(self.request) || !has(self.limit) || !quantity(self.request).isGreaterThan(quantity(self.limit))'
                  template:
                    type: string
                  user:
                    description: User runs the commands that name none; root if absent.
                    type: string
                  virtBackend:
                    enum:
                    - pv
                    - pvh
                    type: string
                required:
                - image
                - template
                type: object
              phase:
                description: Phase says where an object stands.
                type: string
              reason:
                description: Reason is the kind of the error that has led to Failed.
                type: string
              saved:
                description: Saved is what it resumes from.
                properties:
                  bytes:
                    description: Bytes is its size without its image.
                    format: int64
                    type: integer
                  cpu:
                    description: CPU is the label of the nodes that can restore it.
                    type: string
                  name:
                    description: Name is the one that the nodes' stores have it under.
                    type: string
                  nodes:
                    description: Nodes may have it. The first is where it was taken.
                    items:
                      type: string
                    minItems: 1
                    type: array
                  reference:
                    description: Reference is set once the registry has it.
                    type: string
                  taken:
                    description: Taken is set once it is whole.
                    format: date-time
                    type: string
                required:
                - name
                - nodes
                type: object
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
