openapi: 3.1.0
info:
  title: The sandbox API
  version: v1
  license: {name: Apache-2.0}
  description: |
    This is E2B's REST API, with additions. A field that is not listed here is ignored, and named in a Warning header.
    It is refused instead if it is part of a network, resembles a listed field, or seems to restrict something.

    A sandbox's name works in place of its id. An error has the header Edera-Sandbox-Ended if its sandbox has ended,
    has failed or has never existed.

    Commands and the other calls on files are the Connect services process.Process and filesystem.Filesystem of
    E2B's envd, whose messages are in proto/workspace/v1/workspace.proto. A call of process.Process/Start may list
    capabilities in the header Edera-Capabilities. They are granted until its command ends.
security: [{key: []}, {bearer: []}]
paths:
  /sandboxes:
    post: &create
      summary: Start a sandbox from a template or a snapshot, and wait until it runs
      parameters:
        - name: Idempotency-Key
          in: header
          description: The same request with the same value and API key gets the same sandbox. Another request gets 409.
          schema: {type: string, maxLength: 255}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewSandbox"}}}}
      responses: {"201": {$ref: "#/components/responses/Sandbox"}, default: &error {$ref: "#/components/responses/Error"}}
    get:
      summary: List the running sandboxes
      parameters: [&metadata {name: metadata, in: query, description: "Key-value pairs to match, encoded as a URL query", schema: {type: string}}]
      responses: &sandboxes
        "200":
          description: Sandboxes, without their tokens
          headers:
            X-Next-Token: &next {description: Present if there is a further page, schema: {type: string}}
            X-Total-Running: {description: How many of the sandboxes on all pages are running, schema: {type: integer}}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}}}
        default: *error
  /v2/sandboxes:
    post: *create
    get:
      summary: List the sandboxes, newest first
      parameters:
        - *metadata
        - {name: state, in: query, explode: false, schema: {type: array, items: {enum: [running, paused]}}}
        - {name: status, in: query, explode: false, schema: {type: array, items: {enum: [pending, running, suspended, failed]}}}
        - &failed {name: failed, in: query, description: Include failed sandboxes, schema: {type: boolean, default: false}}
        - {name: template, in: query, description: A template's name or a snapshot's id, schema: {type: string}}
        - {name: name, in: query, schema: {type: string}}
        - {name: parent, in: query, description: A sandbox's id, schema: {type: string}}
        - {name: startedAfter, in: query, schema: {type: string, format: date-time}}
        - {name: order, in: query, schema: {enum: [asc, desc]}}
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 100}}
        - &token {name: nextToken, in: query, schema: {type: string}}
      responses: *sandboxes
  /sandboxes/metrics:
    get:
      summary: Take one sample of the metrics of each of some sandboxes. Those that do not run or answer are left out.
      parameters: [{name: sandbox_ids, in: query, required: true, explode: false, schema: {type: array, maxItems: 100, items: {type: string}}}]
      responses:
        "200":
          description: The samples, by the ids of their sandboxes
          content:
            application/json:
              schema: {type: object, properties: {sandboxes: {type: object, additionalProperties: {$ref: "#/components/schemas/Metric"}}}}
        default: *error
  /sandboxes/{id}:
    parameters: [&id {name: id, in: path, required: true, schema: {type: string}}]
    get:
      summary: Describe a sandbox. If it has ended or failed, the status is 404 and the message says why.
      parameters: [*failed]
      responses: {"200": {$ref: "#/components/responses/Sandbox"}, default: *error}
    delete:
      summary: Kill a sandbox, in any state
      responses: &done {"204": {description: Done}, default: *error}
  /sandboxes/{id}/connect: &connect
    parameters: [*id]
    post:
      summary: Extend a sandbox's timeout, and resume it if it is suspended. The status is 201 after a resume.
      requestBody: &lifecycle {content: {application/json: {schema: {$ref: "#/components/schemas/Lifecycle"}}}}
      responses: {"200": {$ref: "#/components/responses/Sandbox"}, "201": {$ref: "#/components/responses/Sandbox"}, default: *error}
  /v2/sandboxes/{id}/connect: *connect
  /sandboxes/{id}/pause:
    parameters: [*id]
    post: {summary: "Suspend a sandbox. The status is 409 if it is already suspended.", requestBody: *lifecycle, responses: *done}
  /sandboxes/{id}/resume:
    parameters: [*id]
    post:
      summary: Resume a sandbox. The status is 409 if it is not suspended.
      deprecated: true
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Lifecycle", properties: {autoPause: {type: boolean}}}}}}
      responses: {"201": {$ref: "#/components/responses/Sandbox"}, default: *error}
  /sandboxes/{id}/refreshes:
    parameters: [*id]
    post:
      summary: Keep a running sandbox alive for at least a number of seconds from now, and at least 15
      requestBody: {content: {application/json: {schema: {type: object, properties: {duration: {type: integer}}}}}}
      responses: *done
  /sandboxes/{id}/timeout:
    parameters: [*id]
    post: {summary: "Set the timeout, counted from now. This counts as a use of the sandbox.", requestBody: *lifecycle, responses: *done}
  /sandboxes/{id}/snapshots:
    parameters: [*id]
    post:
      summary: Take a snapshot of a sandbox, which keeps running
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewSnapshot", properties: {memory: {const: true}}}}}}
      responses:
        "201": {description: The snapshot, content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}}
        default: *error
  /sandboxes/{id}/rollback:
    parameters: [*id]
    post:
      summary: Take a sandbox's memory and files back to a snapshot. It keeps its id, URLs and grants. After a failure it goes on as it was.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Rollback"}}}}
      responses: *done
  /sandboxes/{id}/fork:
    parameters: [*id]
    post:
      summary: Make copies of a sandbox. They inherit its default grants and network rules, but no other grants. Their timeouts start when all have started.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewFork"}}}}
      responses:
        "201":
          description: A sandbox or an error for each copy
          headers: {Edera-Snapshot-Id: {description: Present if the snapshot is kept, schema: {type: string}}}
          content:
            application/json:
              schema:
                type: array
                items: {type: object, properties: {sandbox: {$ref: "#/components/schemas/Sandbox"}, error: {$ref: "#/components/schemas/Error"}}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/ForkLine"}}
        default: *error
  /sandboxes/{id}/metrics:
    parameters: [*id]
    get:
      summary: Take one sample of the metrics, if the sandbox is running and the current time is between start and end
      parameters: [{name: start, in: query, schema: {type: integer}}, {name: end, in: query, schema: {type: integer}}]
      responses:
        "200": {description: Samples, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Metric"}}}}}
        default: *error
  /v2/sandboxes/{id}/logs:
    parameters: [*id]
    get:
      summary: List the commands that a sandbox has run, with their output and their ends. This counts as a use of the sandbox.
      parameters:
        - {name: cursor, in: query, description: "The time of the first entry, in milliseconds since 1970", schema: {type: integer}}
        - &logLimit {name: limit, in: query, description: A page goes on to the end of its last millisecond., schema: {type: integer, default: 1000}}
        - {name: direction, in: query, schema: {enum: [forward, backward]}}
        - {name: level, in: query, description: The lowest level to include, schema: {enum: [debug, info, warn, error]}}
        - {name: search, in: query, description: A text that the message must contain, schema: {type: string}}
      responses:
        "200":
          description: The entries
          content: {application/json: {schema: {type: object, properties: {logs: &entries {type: array, items: {$ref: "#/components/schemas/LogEntry"}}}}}}
        default: *error
  /sandboxes/{id}/logs:
    parameters: [*id]
    get:
      summary: The older form of the same log
      deprecated: true
      parameters: [{name: start, in: query, description: The same as cursor, schema: {type: integer}}, *logLimit]
      responses:
        "200":
          description: The entries, in two forms
          content:
            application/json:
              schema:
                type: object
                properties:
                  logEntries: *entries
                  logs: {type: array, items: {type: object, properties: {timestamp: {type: string}, line: {type: string, description: "A JSON object with level, logger, message and pid"}}}}
        default: *error
  /sandboxes/{id}/network:
    parameters: [*id]
    put:
      summary: Replace the network rules
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Network", properties: {allow_internet_access: {type: boolean}}}
      responses: *done
  /sandboxes/{id}/capabilities/{name}:
    parameters: [*id, {name: name, in: path, required: true, schema: {type: string}}]
    put: {summary: Grant a capability that the template allows, responses: *done}
    delete: {summary: "Revoke a capability, and close the connections that it allowed", responses: *done}
  /sandboxes/{id}/denials:
    parameters: [*id]
    get:
      summary: List what the sandbox was refused since it started or resumed
      responses:
        "200": {description: "The denials, oldest first", content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Denial"}}}}}
        default: *error
  /sandboxes/{id}/previews:
    parameters: [*id]
    post:
      summary: Sign a URL with which a browser can open one port
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [port]
              properties:
                port: {type: integer, minimum: 1, maximum: 65535}
                ttl: {type: integer, minimum: 1, maximum: 2592000, default: 3600, description: Seconds}
      responses:
        "201":
          description: The URL
          content:
            application/json:
              schema: {type: object, properties: {url: {type: string}, port: {type: integer}, expiresAt: {type: string, format: date-time}}}
        default: *error
    delete:
      summary: Revoke the preview URLs of all ports
      responses: *done
  /sandboxes/{id}/previews/{port}:
    parameters: [*id, {name: port, in: path, required: true, schema: {type: integer}}]
    delete:
      summary: Revoke the preview URLs of one port
      responses: *done
  /sandboxes/{id}/ports:
    parameters: [*id]
    get:
      summary: List the TCP ports on which something listens. This neither wakes the sandbox nor renews its timeout.
      responses:
        "200":
          description: The ports
          content: {application/json: {schema: {type: array, items: {type: object, properties: {port: {type: integer}, public: {type: boolean}}}}}}
        default: *error
  /overview:
    get:
      summary: Describe the key and all sandboxes and snapshots of its namespace, in one answer
      parameters: [{name: disk, in: query, description: Measure the space of snapshots and suspended sandboxes too, schema: {type: boolean}}]
      responses:
        "200":
          description: The overview. A node that does not answer within 3 seconds leaves its measurements out.
          content:
            application/json:
              schema:
                type: object
                properties:
                  namespace: {type: string}
                  key:
                    type: object
                    properties:
                      name: {type: string}
                      sandboxes: {type: integer}
                      maxSandboxes: {type: integer}
                      snapshotBytes: {type: integer}
                      maxSnapshotBytes: {type: integer}
                      maxForkCount: {type: integer}
                      maxUploadBytes: {type: integer}
                  sandboxes:
                    type: array
                    items:
                      allOf:
                        - {$ref: "#/components/schemas/Sandbox"}
                        - properties:
                            memory: &share {type: object, properties: {privateBytes: {type: integer}, sharedBytes: {type: integer}}}
                            disk: *share
                  snapshots: {type: array, items: {allOf: [{$ref: "#/components/schemas/Snapshot"}, {properties: {disk: *share}}]}}
        default: *error
  /snapshots:
    get:
      summary: List the snapshots, newest first
      parameters: [{name: sandboxID, in: query, schema: {type: string}}, {name: name, in: query, schema: {type: string}}, *limit, *token]
      responses:
        "200": {description: Snapshots, headers: {X-Next-Token: *next}, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}}}}
        default: *error
  /templates: &templates
    get:
      summary: List the namespace's templates, with those that keys have built
      responses:
        "200": {description: Templates, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Template"}}}}}
        default: *error
  /v2/templates: *templates
  /templates/{id}:
    parameters: [*id]
    get:
      summary: Describe a template, with its builds
      responses:
        "200": {description: The template, content: {application/json: {schema: {$ref: "#/components/schemas/Template"}}}}
        default: *error
    delete:
      summary: Delete a template that a key has built, or with NAME:TAG one of its tags, or else a snapshot by its id or name
      responses: *done
  /templates/aliases/{id}:
    parameters: [*id]
    get:
      summary: Tell whether a sandbox can be created from NAME or NAME:TAG
      responses: {"200": {description: "It can, and the body has the templateID"}, default: *error}
  /templates/{id}/tags:
    parameters: [*id]
    get:
      summary: List a template's tags
      responses:
        "200": {description: Tags, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Tag"}}}}}
        default: *error
  /templates/tags:
    post:
      summary: Move tags to the build that target names
      requestBody: &tags {content: {application/json: {schema: {$ref: "#/components/schemas/Tags"}}}}
      responses: {"201": {description: The buildID and the tags}, default: *error}
    delete:
      summary: Remove tags from the template that has the name. A build that has no tag left is deleted.
      requestBody: *tags
      responses: *done
  /v3/templates:
    post:
      summary: Name a build. It then waits for its files and its steps, for up to an hour.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewBuild"}}}}
      responses: {"202": {description: "The templateID, the buildID and the tags"}, default: *error}
  /templates/{id}/files/{hash}:
    parameters:
      - *id
      - {name: hash, in: path, required: true, description: Archives with one hash must be equal, schema: {type: string, pattern: "^[0-9a-f]{64}$"}}
    get:
      summary: Get the URL to which the archive of a COPY step is sent
      responses: {"201": {description: "The url, which is valid for an hour. present is always false."}, default: *error}
    put:
      summary: Upload a tar archive, which may be compressed with gzip, to that URL
      security: [{upload: []}]
      responses: {"200": {description: Done}, default: *error}
  /v2/templates/{id}/builds/{build}:
    parameters: [*id, &build {name: build, in: path, required: true, schema: {type: string}}]
    post:
      summary: Give a build its steps, and start it. If they are refused, the build is deleted.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Recipe"}}}}
      responses: {"202": {description: The build has started}, default: *error}
  /templates/{id}/builds/{build}:
    parameters: [*id, *build]
    delete: {summary: Cancel or delete a build, responses: *done}
  /templates/{id}/builds/{build}/status:
    parameters: [*id, *build]
    get:
      summary: Get a build's status and its log
      parameters: [{name: logsOffset, in: query, description: The number of lines to skip, schema: {type: integer, minimum: 0}}]
      responses:
        "200": {description: The build, content: {application/json: {schema: {$ref: "#/components/schemas/Build"}}}}
        default: *error
  /files:
    parameters:
      - {name: E2b-Sandbox-Id, in: header, description: Not needed with a signature, schema: {type: string}}
      - &path {name: path, in: query, schema: {type: string}}
      - &user {name: username, in: query, schema: {type: string}}
      - {name: signature_expiration, in: query, schema: {type: integer}}
    get:
      summary: Read a file, or a range of it
      security: &sandbox [{key: []}, {token: []}, {signature: []}]
      responses: {"200": {description: The file's contents, content: {application/octet-stream: {}}}, default: *error}
    post:
      summary: Write one file, or the parts of a form that are named "file". X-Metadata-* headers are stored with each file.
      security: *sandbox
      requestBody: {content: {application/octet-stream: {}, multipart/form-data: {}}}
      responses:
        "200": {description: The files, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/File"}}}}}
        default: *error
  /files/archive:
    parameters: [&target {name: E2b-Sandbox-Id, in: header, required: true, schema: {type: string}}, *path, *user]
    get:
      summary: Read the contents of a directory
      security: &unsigned [{key: []}, {token: []}]
      responses: {"200": {description: A tar archive, content: {application/x-tar: {}}}, default: *error}
    post:
      summary: Extract a tar archive into a directory, which is made if necessary. The body may have the encoding gzip.
      security: *unsigned
      requestBody: {content: {application/x-tar: {}}}
      responses: *done
  /changes:
    parameters: [*target, *path, *user]
    get:
      summary: List the files that have changed below a path, which by default is the working directory
      security: *unsigned
      parameters:
        - name: since
          in: query
          description: A snapshot's id or name. The default is the snapshot that the sandbox has last come from, or else its start.
          schema: {type: string}
      responses:
        "200":
          description: The changes, sorted by path
          content: {application/json: {schema: {type: object, properties: {changes: {type: array, items: {$ref: "#/components/schemas/Change"}}}}}}
        default: *error
  /envs:
    parameters: [*target]
    get:
      summary: List the variables that the sandbox adds to those of its image
      security: *unsigned
      responses: {"200": {description: The variables, content: {application/json: {schema: {type: object}}}}, default: *error}
  /metrics:
    parameters: [*target]
    get:
      summary: Take one sample of the metrics, in the format of E2B's envd
      security: *unsigned
      responses: {"200": {description: The sample, content: {application/json: {schema: {type: object}}}}, default: *error}
  /health:
    get: {summary: "Answer a probe. The status is 503 while the gateway drains. With E2b-Sandbox-Id and a credential, the status is 502 unless that sandbox is running.", security: [{}], responses: *done}
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-API-Key}
    bearer: {type: http, scheme: bearer}
    token: {type: apiKey, in: header, name: X-Access-Token}
    signature: {type: apiKey, in: query, name: signature}
    upload: {type: apiKey, in: query, name: token}
  responses:
    Sandbox: {description: The sandbox, content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}}
    Error: {description: What has gone wrong, content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}}
  schemas:
    NewSandbox:
      type: object
      properties:
        templateID: {type: string, default: base, description: "A template, or a snapshot's id or name"}
        timeout: &seconds {type: integer, minimum: 0, maximum: 2592000, description: Seconds}
        metadata: &pairs {type: object, additionalProperties: {type: string}}
        envVars: *pairs
        autoPause: {type: boolean, description: "Suspend the sandbox at its timeout instead of killing it"}
        autoResume: {type: object, properties: {enabled: {type: boolean}}, description: Resume the sandbox when a request uses it. This implies renewOnUse.}
        wakeAfterTimeout: {type: boolean, description: "With autoPause, resume the sandbox when a request uses it, but only if its timeout has suspended it"}
        name: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$", description: A name that no other sandbox of the namespace has}
        image: {type: string, description: "An image that the template allows, in place of its own"}
        cpuCount: {type: integer, minimum: 1}
        memory: {type: [string, integer], description: "The limit on memory, in bytes or as a size such as 2Gi"}
        renewOnUse: {type: boolean, description: Count the timeout from the sandbox's last use}
        allow_internet_access: {type: boolean, default: true, description: Give the sandbox the template's default grants}
        network: {$ref: "#/components/schemas/Network"}
        capabilities: &strings {type: array, items: {type: string}}
        secure: {type: boolean, description: This has no effect. Every sandbox requires its token.}
        autoPauseMemory: {const: true}
        iam: &refused {not: {}, description: Not supported}
        mcp: *refused
        volumeMounts: *refused
    Network:
      type: object
      properties:
        allowOut: {type: array, items: {type: string}, description: "Hosts, addresses and CIDRs that the template's capabilities cover"}
        denyOut: {type: array, items: {type: string}, description: "If given, it must contain 0.0.0.0/0. That removes the default grants."}
        allowPublicTraffic: {type: boolean, description: "Whether anybody may reach the template's publicPorts. It is true by default if there are any, and only a create can set it."}
        dnsServers: {type: array, maxItems: 0}
        rules: *refused
        egressProxy: *refused
        maskRequestHost: *refused
        httpsPorts: *refused
    Lifecycle:
      type: object
      properties: {timeout: *seconds, memory: {const: true}}
    NewSnapshot:
      type: object
      properties:
        name: {type: string, description: An older snapshot with this name is deleted.}
        ttl: *seconds
    Rollback:
      type: object
      required: [snapshotID]
      properties:
        snapshotID: {type: string, description: The id or the name of a snapshot}
    NewFork:
      type: object
      properties:
        count: {type: integer, minimum: 1, maximum: 100, description: "The default is the length of childEnvVars, or 1."}
        timeout: *seconds
        capabilities: *strings
        metadata: *pairs
        envVars: *pairs
        childEnvVars: {type: array, items: *pairs, description: "For each child, variables that are added to envVars"}
        snapshot: {$ref: "#/components/schemas/NewSnapshot", description: Keep the fork's snapshot with these settings}
    ForkLine:
      type: object
      description: |
        The first line has snapshotID. Then comes a line for each child as it starts or fails, with its index and either
        sandbox or error. A line with error and no index ends a fork that has failed. Empty lines are keepalives.
      properties:
        snapshotID: {type: string}
        index: {type: integer, minimum: 0}
        sandbox: {$ref: "#/components/schemas/Sandbox"}
        error: {$ref: "#/components/schemas/Error"}
    Sandbox:
      type: object
      properties:
        sandboxID: &string {type: string}
        templateID: *string
        alias: {type: string, description: "E2B's name for the template, which is the same as templateID"}
        name: *string
        image: *string
        parent: {type: string, description: The id of the sandbox whose snapshot this one has started from}
        snapshotID: {type: string, description: "The id of that snapshot, which may have been deleted since"}
        clientID: *string
        envdVersion: *string
        state: {enum: [running, paused], description: "E2B's state. It is paused from when the sandbox is saved and has no pod until it runs again."}
        pauseMode: {const: full, description: Present while the state is paused}
        status: {enum: [pending, running, suspended, failed]}
        reason: {type: string, description: Why the sandbox has failed or what it waits for}
        startedAt: &time {type: string, format: date-time}
        endAt: *time
        cpuCount: &integer {type: integer}
        memoryMB: *integer
        diskSizeMB: {const: 0, description: The node decides the disk's size. The metrics report it.}
        metadata: *pairs
        domain: *string
        allowInternetAccess: {type: boolean, description: False if the sandbox can reach only the destinations in network.allowOut}
        network: {$ref: "#/components/schemas/Network"}
        lifecycle: {type: object, properties: {onTimeout: {enum: [kill, pause]}, autoResume: {type: boolean}}}
        envdAccessToken: {type: string, description: "The token for commands and files. Send it as X-Access-Token."}
        trafficAccessToken: {type: string, description: "The token for the sandbox's ports. Send it as E2b-Traffic-Access-Token."}
        capabilities: *strings
    Snapshot:
      type: object
      properties:
        snapshotID: *string
        names: *strings
        sandboxID: *string
        createdAt: *time
        expiresAt: *time
        sizeBytes: *integer
        durable: {type: boolean, description: Whether the snapshot has been pushed to the registry}
    Metric:
      type: object
      properties:
        timestamp: *time
        timestampUnix: *integer
        cpuCount: *integer
        cpuUsedPct: {type: number}
        memUsed: *integer
        memTotal: *integer
        memCache: *integer
        diskUsed: *integer
        diskTotal: *integer
    Denial:
      type: object
      properties:
        kind: *string
        target: *string
        reason: *string
        count: *integer
        last: *time
        grantable: {type: array, items: *string, description: "The capabilities that the sandbox may add, and that allow the target's host"}
    LogEntry:
      type: object
      properties:
        timestamp: *time
        level: {enum: [info, error]}
        message: {type: string, description: "A command line, a piece of output as it was written, or how a command has ended"}
        fields: {type: object, properties: {source: {enum: [command, stdout, stderr, exit]}, pid: *string}}
    Change:
      type: object
      properties: {path: *string, kind: {enum: [added, modified, deleted]}, type: {enum: [file, dir, symlink]}}
    File:
      type: object
      properties: {name: *string, path: *string, type: {const: file}, metadata: *pairs}
    Template:
      type: object
      properties:
        templateID: {type: string, description: The template's name}
        names: *strings
        aliases: *strings
        tags: *strings
        image: *string
        cpuCount: *integer
        memoryMB: *integer
        warm: {type: boolean, description: Its sandboxes start from a snapshot}
        built: {type: boolean, description: A key has built it}
        capabilities: {type: object, properties: {default: *strings, allowed: *strings}}
        allowed:
          description: What a key may choose. A field that is absent allows only the template's own setting.
          type: object
          properties: {images: *strings, cpus: *integer, memory: *string, builds: {type: boolean}}
        buildID: {type: string, description: "The build that the name alone refers to, or else the latest"}
        buildStatus: &buildStatus {enum: [waiting, building, ready, error]}
        buildCount: *integer
        builds:
          description: Only in the answer about one template
          type: array
          items:
            type: object
            properties: {buildID: *string, status: *buildStatus, createdAt: *time, updatedAt: *time, cpuCount: *integer, memoryMB: *integer}
        createdAt: *time
        updatedAt: *time
        envdVersion: *string
        diskSizeMB: {const: 0}
        public: {const: false}
        createdBy: {const: null}
        lastSpawnedAt: {const: null}
        spawnCount: {const: 0}
    Tag:
      type: object
      properties: {tag: *string, buildID: *string, createdAt: *time}
    Tags:
      type: object
      properties: {target: *string, name: *string, tags: *strings}
    NewBuild:
      type: object
      properties:
        name: {type: string, description: NAME or NAME:TAG}
        alias: {type: string, description: Another spelling of name}
        tags: *strings
        cpuCount: *integer
        memoryMB: *integer
        minFreeDiskMb: {type: integer, description: Refused unless it is 0}
    Recipe:
      type: object
      properties:
        fromTemplate: *string
        fromImage: {type: string, description: "Beside fromTemplate, it replaces that template's image"}
        fromImageRegistry: {description: Refused}
        force: {type: boolean, description: Run all the steps again}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        startCmd: *string
        readyCmd: *string
        capabilities: {type: array, items: {type: string}, description: Granted during the build}
    Step:
      type: object
      properties:
        type: {enum: [COPY, ENV, RUN, USER, WORKDIR]}
        args:
          type: array
          items: {type: string}
          description: |
            COPY has a source, a destination, and optionally an owner and an octal mode. ENV has names and values in turn.
            RUN has a command, and optionally a user. USER has a name, and optionally "true" for sudo. WORKDIR has a path.
        filesHash: {type: string, description: The hash under which a COPY's archive was uploaded}
        force: {type: boolean, description: Run this step and the later ones again}
        literal: {type: boolean, description: Leave $NAME in the values of ENV as it is}
        forceUpload: &clientOnly {type: boolean, description: "Ignored, because only the client acts on it"}
        resolveSymlinks: *clientOnly
        gzip: *clientOnly
    Build:
      type: object
      properties:
        templateID: *string
        buildID: *string
        status: *buildStatus
        logs: *strings
        logEntries:
          type: array
          items: {type: object, properties: {timestamp: *time, level: {enum: [info, error]}, step: *string, message: *string}}
        reason: {type: object, properties: {message: *string, step: *string}}
    Error:
      type: object
      properties: {code: *integer, message: *string, error_code: *string}
