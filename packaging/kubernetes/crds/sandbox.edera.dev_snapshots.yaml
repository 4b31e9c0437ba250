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
    - jsonPath: .spec.pod
      name: Pod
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
        description: Snapshot is the memory and disks of a sandbox or a pod at one
          instant.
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
            description: SnapshotSpec says what to save, and how long to keep the
              snapshot.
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
              pod:
                description: Pod names an ordinary pod to save in the same way. It
                  must run in a zone.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: the value cannot change
                  rule: self == oldSelf
              sandbox:
                description: Sandbox names the sandbox to save. It is saved as soon
                  as it is running, and keeps running afterwards.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: the value cannot change
                  rule: self == oldSelf
              stop:
                description: Stop is set by the controller, if this is the state that
                  the pod has saved when it was stopped.
                properties:
                  needs:
                    additionalProperties:
                      type: string
                    description: Needs lists what the next pod must have in common
                      with this one, such as "the image of container app", with a
                      digest of each.
                    type: object
                  node:
                    type: string
                  ownerUID:
                    description: OwnerUID is empty if the pod had no owner.
                    type: string
                  podUID:
                    description: |-
                      UID is a type that holds unique ID values, including UUIDs.  Because we
                      don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                      intent and helps make sure that UIDs and names do not get conflated.
                    format: uuid
                    type: string
                required:
                - node
                - podUID
                type: object
                x-kubernetes-validations:
                - message: the value cannot change
                  rule: self == oldSelf
              ttlSeconds:
                description: TTLSeconds, if set, deletes the snapshot that long after
                  it was saved.
                format: int32
                minimum: 1
                type: integer
            type: object
            x-kubernetes-validations:
            - message: the spec needs either a sandbox or a pod
              rule: has(self.sandbox) != has(self.pod)
            - message: the source cannot change
              rule: has(self.pod) == has(oldSelf.pod) && has(self.stop) == has(oldSelf.stop)
            - message: only the snapshot of a sandbox has an alias or metadata
              rule: '!has(self.pod) || !has(self.alias) && !has(self.metadata)'
            - message: the state of a stopped pod names that pod, and does not expire
              rule: '!has(self.stop) || has(self.pod) && !has(self.ttlSeconds)'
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
                  pod:
                    description: Pod has settings for the sandboxes' pods. It needs
                      a cluster.
                    properties:
                      affinity:
                        description: Affinity chooses nodes by their labels.
                        properties:
                          nodeAffinity:
                            description: NodeAffinity has the nodes that a pod needs,
                              and those that it prefers.
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  description: NodePreference gives a weight to the
                                    nodes that a term matches.
                                  properties:
                                    preference:
                                      description: NodeTerm matches the nodes that
                                        meet all of its requirements.
                                      properties:
                                        matchExpressions:
                                          items:
                                            description: NodeRequirement is about
                                              one label of a node.
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                enum:
                                                - In
                                                - NotIn
                                                - Exists
                                                - DoesNotExist
                                                - Gt
                                                - Lt
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          maxItems: 16
                                          minItems: 1
                                          type: array
                                      required:
                                      - matchExpressions
                                      type: object
                                    weight:
                                      format: int32
                                      maximum: 100
                                      minimum: 1
                                      type: integer
                                  required:
                                  - preference
                                  - weight
                                  type: object
                                maxItems: 16
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                description: NodeSelector matches the nodes that any
                                  of its terms matches.
                                properties:
                                  nodeSelectorTerms:
                                    items:
                                      description: NodeTerm matches the nodes that
                                        meet all of its requirements.
                                      properties:
                                        matchExpressions:
                                          items:
                                            description: NodeRequirement is about
                                              one label of a node.
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                enum:
                                                - In
                                                - NotIn
                                                - Exists
                                                - DoesNotExist
                                                - Gt
                                                - Lt
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          maxItems: 16
                                          minItems: 1
                                          type: array
                                      required:
                                      - matchExpressions
                                      type: object
                                    maxItems: 16
                                    minItems: 1
                                    type: array
                                required:
                                - nodeSelectorTerms
                                type: object
                            type: object
                        required:
                        - nodeAffinity
                        type: object
                      annotations:
                        additionalProperties:
                          type: string
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: the annotations of sandbox.edera.dev and dev.edera
                            are the controller's
                          rule: self.all(key, !key.startsWith('sandbox.edera.dev/')
                            && !key.startsWith('dev.edera/'))
                      imagePullSecrets:
                        items:
                          description: Reference names an object of the template's
                            namespace.
                          properties:
                            name:
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 16
                        type: array
                      labels:
                        additionalProperties:
                          type: string
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: the labels of sandbox.edera.dev are the controller's
                          rule: self.all(key, !key.startsWith('sandbox.edera.dev/'))
                      nodeSelector:
                        additionalProperties:
                          type: string
                        maxProperties: 64
                        type: object
                      priorityClassName:
                        type: string
                      schedulerName:
                        type: string
                      tolerations:
                        items:
                          description: Toleration lets a pod onto a node with a taint.
                          properties:
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              type: string
                            operator:
                              enum:
                              - Equal
                              - Exists
                              type: string
                            tolerationSeconds:
                              format: int64
                              type: integer
                            value:
                              type: string
                          type: object
                        maxItems: 64
                        type: array
                      volumeMounts:
                        items:
                          description: VolumeMount puts a volume into a sandbox.
                          properties:
                            mountPath:
                              maxLength: 4096
                              pattern: ^/
                              type: string
                            name:
                              maxLength: 63
                              type: string
                            readOnly:
                              description: ReadOnly is always in force.
                              type: boolean
                              x-kubernetes-validations:
                              - message: a fork cannot copy a volume, so a sandbox's
                                  volumes are read-only
                                rule: self
                            subPath:
                              type: string
                          required:
                          - mountPath
                          - name
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - mountPath
                        x-kubernetes-list-type: map
                      volumes:
                        items:
                          description: Volume is a source of files that sandboxes
                            can read.
                          properties:
                            configMap:
                              description: Reference names an object of the template's
                                namespace.
                              properties:
                                name:
                                  minLength: 1
                                  type: string
                              required:
                              - name
                              type: object
                            image:
                              description: ImageVolume has the files of a container
                                image.
                              properties:
                                pullPolicy:
                                  enum:
                                  - Always
                                  - Never
                                  - IfNotPresent
                                  type: string
                                reference:
                                  type: string
                              required:
                              - reference
                              type: object
                            name:
                              maxLength: 63
                              type: string
                            persistentVolumeClaim:
                              description: ClaimVolume has the files of a PersistentVolumeClaim.
                              properties:
                                claimName:
                                  type: string
                                readOnly:
                                  description: ReadOnly is always in force.
                                  type: boolean
                                  x-kubernetes-validations:
                                  - message: a fork cannot copy a volume, so a sandbox's
                                      volumes are read-only
                                    rule: self
                              required:
                              - claimName
                              type: object
                            secret:
                              description: SecretVolume has the keys of a Secret.
                                They are then in the sandbox's snapshots too.
                              properties:
                                secretName:
                                  type: string
                              required:
                              - secretName
                              type: object
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: a volume needs one of configMap, secret, persistentVolumeClaim
                              and image
                            rule: '[has(self.configMap), has(self.secret), has(self.persistentVolumeClaim),
                              has(self.image)].exists_one(given, given)'
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                    type: object
                    x-kubernetes-validations:
                    - message: a volume mount names no volume
                      rule: '!has(self.volumeMounts) || self.volumeMounts.all(m, has(self.volumes)
                        && self.volumes.exists(v, v.name == m.name))'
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
