---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: sandboxtemplates.sandbox.edera.dev
spec:
  group: sandbox.edera.dev
  names:
    categories:
    - edera
    kind: SandboxTemplate
    listKind: SandboxTemplateList
    plural: sandboxtemplates
    shortNames:
    - sbt
    singular: sandboxtemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .spec.memory.limit
      name: Limit
      type: string
    - jsonPath: .spec.virtBackend
      name: Backend
      type: string
    - jsonPath: .spec.standby
      name: Standby
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: SandboxTemplate says what sandboxes are made of, and what they
          may be granted.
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
            description: SandboxTemplateSpec describes a template. A change affects
              only new sandboxes and new grants.
            properties:
              allowed:
                description: Allowed says what the holder of a key may choose in place
                  of a template's own settings.
                properties:
                  builds:
                    description: Builds lets keys build templates of their own, within
                      these limits and with this template's capabilities.
                    type: boolean
                  cpus:
                    description: CPUs is the most vCPUs. The default is the template's
                      own number, or 1.
                    format: int32
                    minimum: 1
                    type: integer
                  images:
                    description: |-
                      Images lists patterns for the names of images, such as registry.example.org/team/*. A star
                      stands for any text. A pattern without a tag or a digest allows all tags and digests.
                    items:
                      maxLength: 1024
                      pattern: ^[A-Za-z0-9*][A-Za-z0-9*._:/@-]*$
                      type: string
                    maxItems: 100
                    type: array
                  memory:
                    description: Memory is the highest limit on memory. The default
                      is the template's own limit.
                    maxLength: 32
                    pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: the value must be a size of at most 1Ei, such as 512Mi
                        or 1.5Gi
                      rule: '[type(self) == int ? quantity(''0'').add(self) : quantity(self)].all(q,
                        q.compareTo(quantity(''0'')) == 0 || !q.isLessThan(quantity(''1''))
                        && !q.isGreaterThan(quantity(''1Ei'')))'
                type: object
              capabilities:
                description: GrantPolicy names capabilities of the template's namespace.
                properties:
                  allowed:
                    description: Allowed lists the further capabilities that a sandbox
                      may be granted.
                    items:
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    type: array
                  default:
                    description: Default lists the capabilities that each sandbox
                      starts with.
                    items:
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    maxItems: 64
                    type: array
                type: object
              cpus:
                description: CPUs is the number of vCPUs.
                format: int32
                minimum: 1
                type: integer
              env:
                additionalProperties:
                  type: string
                type: object
              files:
                description: Files are written before the sandbox is ready.
                items:
                  description: File is a text file that is written into each new sandbox.
                  properties:
                    content:
                      type: string
                    executable:
                      type: boolean
                    path:
                      description: Path is absolute, or relative to /home/sandbox.
                      minLength: 1
                      type: string
                  required:
                  - content
                  - path
                  type: object
                maxItems: 100
                type: array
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
                description: Image may be any container image. Its entry point is
                  not run.
                maxLength: 1024
                minLength: 1
                type: string
              keepSuspended:
                description: |-
                  KeepSuspended is how long a sandbox may stay suspended before it is deleted, such
                  as 90m or 72h. By default, it stays until it is killed.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: the value must be a positive duration, such as 90m or 72h
                  rule: duration(self) > duration('0s')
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
                    - message: the value must be a size of at most 1Ei, such as 512Mi
                        or 1.5Gi
                      rule: '[type(self) == int ? quantity(''0'').add(self) : quantity(self)].all(q,
                        q.compareTo(quantity(''0'')) == 0 || !q.isLessThan(quantity(''1''))
                        && !q.isGreaterThan(quantity(''1Ei'')))'
                  request:
                    description: Request is the memory that the scheduler reserves.
                      The default is 64Mi.
                    maxLength: 32
                    pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: the value must be a size of at most 1Ei, such as 512Mi
                        or 1.5Gi
                      rule: '[type(self) == int ? quantity(''0'').add(self) : quantity(self)].all(q,
                        q.compareTo(quantity(''0'')) == 0 || !q.isLessThan(quantity(''1''))
                        && !q.isGreaterThan(quantity(''1Ei'')))'
                type: object
                x-kubernetes-validations:
                - message: the request is above the limit
                  rule: '!has(self.request) || !has(self.limit) || !(type(self.request)
                    == int ? quantity(''0'').add(self.request) : quantity(self.request)).isGreaterThan(type(self.limit)
                    == int ? quantity(''0'').add(self.limit) : quantity(self.limit))'
              pod:
                description: Pod has settings for the sandboxes' pods. It needs a
                  cluster.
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
                              description: NodePreference gives a weight to the nodes
                                that a term matches.
                              properties:
                                preference:
                                  description: NodeTerm matches the nodes that meet
                                    all of its requirements.
                                  properties:
                                    matchExpressions:
                                      items:
                                        description: NodeRequirement is about one
                                          label of a node.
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
                            description: NodeSelector matches the nodes that any of
                              its terms matches.
                            properties:
                              nodeSelectorTerms:
                                items:
                                  description: NodeTerm matches the nodes that meet
                                    all of its requirements.
                                  properties:
                                    matchExpressions:
                                      items:
                                        description: NodeRequirement is about one
                                          label of a node.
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
                      rule: self.all(key, !key.startsWith('sandbox.edera.dev/') &&
                        !key.startsWith('dev.edera/'))
                  imagePullSecrets:
                    items:
                      description: Reference names an object of the template's namespace.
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
                          - message: a fork cannot copy a volume, so a sandbox's volumes
                              are read-only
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
                      description: Volume is a source of files that sandboxes can
                        read.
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
                          description: ImageVolume has the files of a container image.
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
                          description: SecretVolume has the keys of a Secret. They
                            are then in the sandbox's snapshots too.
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
              publicPorts:
                description: |-
                  PublicPorts lists the ports that anybody may reach through the gateway, unless a sandbox's owner declines that.
                  A port that is taken off the list is private at once, also in the sandboxes that exist.
                items:
                  format: int32
                  maximum: 65535
                  minimum: 1
                  type: integer
                maxItems: 64
                type: array
                x-kubernetes-validations:
                - message: the ports 49983 and 49999 are reserved for running code
                  rule: '!(49983 in self) && !(49999 in self)'
              ready:
                description: Ready is a shell command that is repeated until it succeeds.
                  The snapshot is taken then.
                type: string
              setup:
                description: |-
                  Setup lists shell commands that run once, as root, after the files have been written. With
                  setup, start or ready, each sandbox starts from a snapshot of the result.
                items:
                  minLength: 1
                  type: string
                maxItems: 100
                type: array
              standby:
                description: |-
                  Standby is the number of pods that are kept ready for this template's sandboxes, which then
                  start, resume and fork without waiting for a new pod.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
              start:
                description: Start is a shell command that runs after the setup, and
                  is left running.
                type: string
              timeoutSeconds:
                description: |-
                  TimeoutSeconds is the timeout of a sandbox that the gateway creates for a request
                  that gives none. The default is 300.
                format: int32
                minimum: 1
                type: integer
              user:
                description: User runs each command that does not name a user. The
                  default is root.
                type: string
              virtBackend:
                enum:
                - pv
                - pvh
                type: string
              workdir:
                description: Workdir is where commands run, and where relative paths
                  begin.
                maxLength: 4096
                pattern: ^/[^\x00]*$
                type: string
            required:
            - image
            type: object
            x-kubernetes-validations:
            - fieldPath: .image
              message: the value is not the name of an image, such as registry.example.org/team/image:tag
              rule: self.image.matches('^(([A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?([.][A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?)*|[[][0-9A-Fa-f:]+[]])(:[0-9]+)?/)?[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*(/[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)*(:[A-Za-z0-9_][A-Za-z0-9_.-]{0,127})?(@(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}))?$')
            - fieldPath: .memory.limit
              message: a sandbox cannot run in less than 16Mi
              rule: '!has(self.memory) || !has(self.memory.limit) || !(type(self.memory.limit)
                == int ? quantity(''0'').add(self.memory.limit) : quantity(self.memory.limit)).isLessThan(quantity(''16Mi''))'
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
