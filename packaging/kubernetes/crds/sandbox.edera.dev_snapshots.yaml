---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: snapshots.sandbox.edera.dev
spec:
  group: sandbox.edera.dev
  names:
    categories:
    - edera
    kind: Snapshot
    listKind: SnapshotList
    plural: snapshots
    singular: snapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.sandbox
      name: Sandbox
      type: string
    - jsonPath: .spec.alias
      name: Alias
      type: string
    - jsonPath: .status.stored.bytes
      name: Bytes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Durable")].status
      name: Durable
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
        description: Snapshot is a sandbox's memory and disks at one instant.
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
            description: SnapshotSpec says which sandbox to save, and how long to
              keep the snapshot.
            properties:
              alias:
                description: Alias is a name for the gateway's users. This snapshot
                  is deleted when a newer one has the same alias.
                maxLength: 128
                type: string
              metadata:
                additionalProperties:
                  type: string
                description: Metadata is inherited by the sandboxes that the gateway
                  starts from the snapshot.
                type: object
              sandbox:
                description: Sandbox names the sandbox to save. It is saved as soon
                  as it is running, and keeps running afterwards.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: the value cannot change
                  rule: self == oldSelf
              ttlSeconds:
                description: TTLSeconds, if set, deletes the snapshot that long after
                  it was saved.
                format: int32
                minimum: 1
                type: integer
            required:
            - sandbox
            type: object
          status:
            description: SnapshotStatus is the observed state of a snapshot.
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
              message:
                description: Message says why the object has failed, or what it is
                  waiting for.
                type: string
              observedGeneration:
                description: ObservedGeneration is the latest generation whose spec
                  has been carried out.
                format: int64
                type: integer
              origin:
                description: Origin holds what a sandbox took from its template. Its
                  snapshots and their children inherit it.
                properties:
                  built:
                    description: Built is the name of the template that a key has
                      built under that one, if the sandbox comes from such.
                    type: string
                  cpus:
                    description: CPUs is the number of vCPUs.
                    format: int32
                    minimum: 1
                    type: integer
                  env:
                    additionalProperties:
                      type: string
                    type: object
                  followImage:
                    description: FollowImage takes the user and the working directory
                      from the image, where the template names none.
                    type: boolean
                  home:
                    description: Home is the home directory of the template's user.
                    maxLength: 4096
                    pattern: ^/[^\x00]*$
                    type: string
                  image:
                    description: Image may be any container image. Its entry point
                      is not run.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  memory:
                    description: Memory is the memory request and limit for a sandbox's
                      processes.
                    properties:
                      limit:
                        description: |-
                          Limit is the most memory that the processes may use. The default is 1Gi, or
                          the request if that is larger.
                        maxLength: 32
                        pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: the value must be a size of at most 1Ei, such as
                            512Mi or 1.5Gi
                          rule: '[type(self) == int ? quantity(''0'').add(self) :
                            quantity(self)].all(q, q.compareTo(quantity(''0'')) ==
                            0 || !q.isLessThan(quantity(''1'')) && !q.isGreaterThan(quantity(''1Ei'')))'
                      request:
                        description: Request is the memory that the scheduler reserves.
                          The default is 64Mi.
                        maxLength: 32
                        pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: the value must be a size of at most 1Ei, such as
                            512Mi or 1.5Gi
                          rule: '[type(self) == int ? quantity(''0'').add(self) :
                            quantity(self)].all(q, q.compareTo(quantity(''0'')) ==
                            0 || !q.isLessThan(quantity(''1'')) && !q.isGreaterThan(quantity(''1Ei'')))'
                    type: object
                    x-kubernetes-validations:
                    - message: the request is above the limit
                      rule: '!has(self.request) || !has(self.limit) || !(type(self.request)
                        == int ? quantity(''0'').add(self.request) : quantity(self.request)).isGreaterThan(type(self.limit)
                        == int ? quantity(''0'').add(self.limit) : quantity(self.limit))'
                  privileged:
                    description: Privileged gives root all rights within the sandbox's
                      own kernel, so that it can run containers.
                    type: boolean
                  template:
                    type: string
                  user:
                    description: User runs each command that does not name a user.
                      The default is root.
                    type: string
                  virtBackend:
                    enum:
                    - pv
                    - pvh
                    type: string
                  workdir:
                    description: Workdir is where commands run, and where relative
                      paths begin.
                    maxLength: 4096
                    pattern: ^/[^\x00]*$
                    type: string
                required:
                - image
                - template
                type: object
              phase:
                description: Phase is the stage that an object has reached.
                type: string
              pod:
                description: Pod names the pod that the snapshot is taken from.
                type: string
              reason:
                description: Reason is the kind of the error that has led to Failed.
                type: string
              since:
                description: Since is when the phase began.
                format: date-time
                type: string
              stored:
                description: Stored says where saved memory and disks are.
                properties:
                  bytes:
                    description: Bytes is the size of the snapshot, not counting its
                      container image.
                    format: int64
                    type: integer
                  cpu:
                    description: CPU is the value of the CPU label on the nodes that
                      can restore the snapshot.
                    type: string
                  name:
                    description: Name is the snapshot's name in the stores of the
                      nodes.
                    type: string
                  nodes:
                    description: Nodes lists the nodes that may have a copy. The snapshot
                      was taken on the first.
                    items:
                      type: string
                    minItems: 1
                    type: array
                  reference:
                    description: Reference is set once the snapshot has been pushed
                      to the registry.
                    type: string
                  taken:
                    description: Taken is set once the snapshot is complete.
                    format: date-time
                    type: string
                required:
                - name
                - nodes
                type: object
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must be a DNS label of up to 63 characters
          rule: self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
