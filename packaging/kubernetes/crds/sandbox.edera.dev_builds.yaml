---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: builds.sandbox.edera.dev
spec:
  group: sandbox.edera.dev
  names:
    categories:
    - edera
    kind: Build
    listKind: BuildList
    plural: builds
    singular: build
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.recipe.template
      name: Template
      type: string
    - jsonPath: .spec.alias
      name: Alias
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
        description: |-
          Build runs a recipe in a sandbox of its own, and saves the result as a snapshot from which other
          sandboxes start. The engine makes a Build for each template that starts warm, and keys make their own.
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
            description: BuildSpec says what to build, and under which names.
            properties:
              alias:
                description: |-
                  Alias is the name of the template that the build gives to the gateway's users. It is empty
                  if the engine has made the build for a SandboxTemplate.
                maxLength: 128
                type: string
                x-kubernetes-validations:
                - message: the value cannot change
                  rule: self == oldSelf
              cpus:
                format: int32
                minimum: 1
                type: integer
              image:
                maxLength: 1024
                type: string
              memory:
                description: Memory is the limit on memory.
                maxLength: 32
                pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: the value must be a size of at most 1Ei, such as 512Mi
                    or 1.5Gi
                  rule: '[type(self) == int ? quantity(''0'').add(self) : quantity(self)].all(q,
                    q.compareTo(quantity(''0'')) == 0 || !q.isLessThan(quantity(''1''))
                    && !q.isGreaterThan(quantity(''1Ei'')))'
              recipe:
                description: Recipe is absent while the build's files are being uploaded.
                properties:
                  cacheBytes:
                    description: CacheBytes, if set, stops the snapshots of steps
                      once they have reached that size in total.
                    format: int64
                    type: integer
                  capabilities:
                    description: Capabilities are granted during the build, in addition
                      to the template's defaults.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  inherited:
                    description: Inherited lists the steps of the template that this
                      one is built on. They come first.
                    items:
                      description: Step is one step of a recipe. Exactly one of Run,
                        Copy, Env, Workdir and User is set.
                      properties:
                        copy:
                          description: CopyStep copies from an archive that was uploaded
                            for the build.
                          properties:
                            archive:
                              description: Archive is the name under which the archive
                                was uploaded. Archives of one name must be equal.
                              type: string
                            destination:
                              type: string
                            mode:
                              description: Mode, if set, replaces the permissions
                                of all that is copied. It is an octal number.
                              type: string
                            owner:
                              description: Owner is USER or USER:GROUP. The default
                                is the present user.
                              type: string
                            source:
                              description: Source is a file or a directory of the
                                archive, or the pattern by which its files were chosen.
                              type: string
                          required:
                          - archive
                          - destination
                          - source
                          type: object
                        env:
                          description: Env sets variables for the later steps, and
                            for the sandboxes.
                          items:
                            description: Variable is one variable of the environment.
                            properties:
                              expand:
                                description: Expand replaces $NAME and ${NAME} in
                                  the value, as a shell would.
                                type: boolean
                              name:
                                type: string
                              value:
                                type: string
                            required:
                            - name
                            - value
                            type: object
                          type: array
                        fresh:
                          description: Fresh runs this step and the later ones again,
                            even if an earlier build has their results.
                          type: boolean
                        run:
                          description: RunStep runs a shell command, which must succeed.
                          properties:
                            command:
                              type: string
                            user:
                              description: User runs this command in place of the
                                present user.
                              type: string
                          required:
                          - command
                          type: object
                        user:
                          description: UserStep changes the user of the later steps
                            and of the sandboxes. It adds one that the image lacks.
                          properties:
                            name:
                              description: Name is USER or USER:GROUP.
                              type: string
                            sudo:
                              description: Sudo lets the user run sudo without a password,
                                if the image has that program.
                              type: boolean
                          required:
                          - name
                          type: object
                        workdir:
                          description: Workdir makes a directory, in which the later
                            steps and the sandboxes' commands run.
                          type: string
                      type: object
                    maxItems: 200
                    type: array
                  ready:
                    type: string
                  start:
                    description: Start and Ready mean the same as in a SandboxTemplateSpec.
                    type: string
                  steps:
                    items:
                      description: Step is one step of a recipe. Exactly one of Run,
                        Copy, Env, Workdir and User is set.
                      properties:
                        copy:
                          description: CopyStep copies from an archive that was uploaded
                            for the build.
                          properties:
                            archive:
                              description: Archive is the name under which the archive
                                was uploaded. Archives of one name must be equal.
                              type: string
                            destination:
                              type: string
                            mode:
                              description: Mode, if set, replaces the permissions
                                of all that is copied. It is an octal number.
                              type: string
                            owner:
                              description: Owner is USER or USER:GROUP. The default
                                is the present user.
                              type: string
                            source:
                              description: Source is a file or a directory of the
                                archive, or the pattern by which its files were chosen.
                              type: string
                          required:
                          - archive
                          - destination
                          - source
                          type: object
                        env:
                          description: Env sets variables for the later steps, and
                            for the sandboxes.
                          items:
                            description: Variable is one variable of the environment.
                            properties:
                              expand:
                                description: Expand replaces $NAME and ${NAME} in
                                  the value, as a shell would.
                                type: boolean
                              name:
                                type: string
                              value:
                                type: string
                            required:
                            - name
                            - value
                            type: object
                          type: array
                        fresh:
                          description: Fresh runs this step and the later ones again,
                            even if an earlier build has their results.
                          type: boolean
                        run:
                          description: RunStep runs a shell command, which must succeed.
                          properties:
                            command:
                              type: string
                            user:
                              description: User runs this command in place of the
                                present user.
                              type: string
                          required:
                          - command
                          type: object
                        user:
                          description: UserStep changes the user of the later steps
                            and of the sandboxes. It adds one that the image lacks.
                          properties:
                            name:
                              description: Name is USER or USER:GROUP.
                              type: string
                            sudo:
                              description: Sudo lets the user run sudo without a password,
                                if the image has that program.
                              type: boolean
                          required:
                          - name
                          type: object
                        workdir:
                          description: Workdir makes a directory, in which the later
                            steps and the sandboxes' commands run.
                          type: string
                      type: object
                    maxItems: 200
                    type: array
                  template:
                    description: Template names the SandboxTemplate whose machine,
                      files, limits and capabilities the build has.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - template
                type: object
                x-kubernetes-validations:
                - message: the value cannot change
                  rule: self == oldSelf
              tags:
                description: |-
                  Tags tell the builds of one alias apart. A build that has succeeded takes its tags from the
                  others, and one that is left without a tag is deleted.
                items:
                  maxLength: 128
                  type: string
                maxItems: 32
                type: array
            type: object
            x-kubernetes-validations:
            - message: the recipe cannot be removed
              rule: '!has(oldSelf.recipe) || has(self.recipe)'
          status:
            description: BuildStatus is the observed state of a build.
            properties:
              base:
                description: Base is a digest of all that the first step depends on.
                type: string
              begun:
                description: Begun is set once the log has announced the present step,
                  and Read counts the bytes of its output.
                type: boolean
              cache:
                description: Cache lists the snapshots of the steps, in their order.
                  Builds share them.
                items:
                  description: CachedStep is the snapshot that was taken after a step.
                  properties:
                    key:
                      description: Key is a digest of the previous snapshot's name,
                        and of the steps since.
                      type: string
                    snapshot:
                      type: string
                  required:
                  - key
                  - snapshot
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
              done:
                description: Done counts the steps that have ended. Reused counts
                  those whose result an earlier build had saved.
                format: int32
                type: integer
              log:
                description: Log only grows, so that a reader can go on from where
                  it was.
                items:
                  description: LogLine is one line of a build's log.
                  properties:
                    step:
                      description: Step is "base", the number of one of the recipe's
                        own steps, or "finalize".
                      type: string
                    text:
                      type: string
                    time:
                      format: date-time
                      type: string
                  required:
                  - step
                  - text
                  - time
                  type: object
                type: array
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
                description: Origin is what sandboxes take from the build, as the
                  steps have left it so far.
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
              read:
                format: int64
                type: integer
              reason:
                description: Reason is the kind of the error that has led to Failed.
                type: string
              reused:
                format: int32
                type: integer
              saving:
                description: Saving names the snapshot that the build waits for.
                type: string
              since:
                description: Since is when the phase began.
                format: date-time
                type: string
              tags:
                description: Tags lists the tags that the build has taken from the
                  others.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must be a DNS label of up to 36 characters
          rule: self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,34}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
