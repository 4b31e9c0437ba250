openapi: 3.1.0
info:
  title: The sandbox API
  version: v1
  license: {name: Apache-2.0}
  description: |
    E2B's REST API, with capabilities. A request that has a field which is not here is refused.

    Commands and the other calls on files are the Connect services process.Process and filesystem.Filesystem of
    E2B's envd, whose messages are in proto/workspace/v1/workspace.proto. A call of process.Process/Start may list
    capabilities for the length of its command, in the header Edera-Capabilities.
security: [{key: []}, {bearer: []}]
paths:
  /sandboxes:
    post: &create
      summary: Start a sandbox from a template or a snapshot, and wait until it runs
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewSandbox"}}}}
      responses: {"201": {$ref: "#/components/responses/Sandbox"}, default: &error {$ref: "#/components/responses/Error"}}
    get:
      summary: List the running sandboxes
      parameters: [&metadata {name: metadata, in: query, description: "Pairs, as in a query", schema: {type: string}}]
      responses: &sandboxes
        "200":
          description: Sandboxes, without their tokens
          headers: &next {X-Next-Token: {description: Present if there is a further page, schema: {type: string}}}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}}}
        default: *error
  /v2/sandboxes:
    post: *create
    get:
      summary: List the sandboxes, newest first
      parameters:
        - *metadata
        - {name: state, in: query, explode: false, schema: {type: array, items: {enum: [running, paused]}}}
        - {name: template, in: query, schema: {type: string}}
        - {name: startedAfter, in: query, schema: {type: string, format: date-time}}
        - {name: order, in: query, schema: {enum: [asc, desc]}}
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 100}}
        - &token {name: nextToken, in: query, schema: {type: string}}
      responses: *sandboxes
  /sandboxes/{id}:
    parameters: [&id {name: id, in: path, required: true, schema: {type: string}}]
    get:
      summary: Describe a sandbox
      responses: {"200": {$ref: "#/components/responses/Sandbox"}, default: *error}
    delete:
      summary: Kill a sandbox, running or suspended
      responses: &done {"204": {description: Done}, default: *error}
  /sandboxes/{id}/connect: &connect
    parameters: [*id]
    post:
      summary: Resume a sandbox if it is suspended, which gives 201, and extend its timeout
      requestBody: &lifecycle {content: {application/json: {schema: {$ref: "#/components/schemas/Lifecycle"}}}}
      responses: {"200": {$ref: "#/components/responses/Sandbox"}, "201": {$ref: "#/components/responses/Sandbox"}, default: *error}
  /v2/sandboxes/{id}/connect: *connect
  /sandboxes/{id}/pause:
    parameters: [*id]
    post: {summary: "Suspend a sandbox; 409 if it is already", requestBody: *lifecycle, responses: *done}
  /sandboxes/{id}/timeout:
    parameters: [*id]
    post: {summary: "Set the timeout, counted from now", requestBody: *lifecycle, responses: *done}
  /sandboxes/{id}/snapshots:
    parameters: [*id]
    post:
      summary: Save a sandbox, which goes on
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewSnapshot"}}}}
      responses:
        "201": {description: The snapshot, content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}}
        default: *error
  /sandboxes/{id}/fork:
    parameters: [*id]
    post:
      summary: Make copies of a sandbox, with its network rules and none of its other grants
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewFork"}}}}
      responses:
        "201":
          description: A sandbox or an error for each
          headers: {Edera-Snapshot-Id: {description: Present if the snapshot is kept, schema: {type: string}}}
          content:
            application/json:
              schema:
                type: array
                items: {type: object, properties: {sandbox: {$ref: "#/components/schemas/Sandbox"}, error: {$ref: "#/components/schemas/Error"}}}
        default: *error
  /sandboxes/{id}/metrics:
    parameters: [*id]
    get:
      summary: Take one sample, if the sandbox runs and the present is within the bounds
      parameters: [{name: start, in: query, schema: {type: integer}}, {name: end, in: query, schema: {type: integer}}]
      responses:
        "200": {description: Samples, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Metric"}}}}}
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
    delete: {summary: "Revoke one, and cut its connections", responses: *done}
  /sandboxes/{id}/denials:
    parameters: [*id]
    get:
      summary: List what the sandbox was refused since it started or resumed
      responses:
        "200": {description: Oldest first, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Denial"}}}}}
        default: *error
  /snapshots:
    get:
      summary: List the snapshots, newest first
      parameters: [{name: sandboxID, in: query, schema: {type: string}}, {name: name, in: query, schema: {type: string}}, *limit, *token]
      responses:
        "200": {description: Snapshots, headers: *next, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}}}}
        default: *error
  /templates/{id}:
    parameters: [*id]
    delete: {summary: "Delete a snapshot, by its id or name", responses: *done}
  /files:
    parameters:
      - {name: E2b-Sandbox-Id, in: header, description: Not needed with a signature, schema: {type: string}}
      - {name: path, in: query, schema: {type: string}}
      - {name: username, in: query, schema: {type: string}}
      - {name: signature_expiration, in: query, schema: {type: integer}}
    get:
      summary: Read a file
      security: &sandbox [{key: []}, {token: []}, {signature: []}]
      responses: {"200": {description: Its contents, content: {application/octet-stream: {}}}, default: *error}
    post:
      summary: Write one file, or the parts of a form that are named "file". X-Metadata-* headers are kept with each.
      security: *sandbox
      requestBody: {content: {application/octet-stream: {}, multipart/form-data: {}}}
      responses:
        "200": {description: The files, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/File"}}}}}
        default: *error
  /health:
    get: {summary: "Answer a probe. With E2b-Sandbox-Id and a credential, 502 unless that sandbox runs.", security: [{}], responses: *done}
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-API-Key}
    bearer: {type: http, scheme: bearer}
    token: {type: apiKey, in: header, name: X-Access-Token}
    signature: {type: apiKey, in: query, name: signature}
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
        autoPause: {type: boolean, description: "Suspend it at its timeout, where it would be killed"}
        autoResume: {type: object, properties: {enabled: {type: boolean}}, description: Resume it for a request. It implies renewOnUse.}
        renewOnUse: {type: boolean, description: Count the timeout from its last use}
        allow_internet_access: {type: boolean, default: true, description: Give it the template's default grants}
        network: {$ref: "#/components/schemas/Network"}
        capabilities: &strings {type: array, items: {type: string}}
        secure: {type: boolean, description: It always is.}
        autoPauseMemory: {const: true}
        iam: &refused {not: {}, description: Not supported}
        mcp: *refused
        volumeMounts: *refused
    Network:
      type: object
      properties:
        allowOut: {type: array, items: {type: string}, description: "Hosts, addresses and CIDRs that the template's capabilities cover"}
        denyOut: {type: array, items: {type: string}, description: "It must have 0.0.0.0/0, which leaves the default grants out."}
        allowPublicTraffic: {const: false}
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
        name: {type: string, description: A snapshot that has it already is deleted.}
        ttl: *seconds
    NewFork:
      type: object
      properties:
        count: {type: integer, minimum: 1, maximum: 100, default: 1}
        timeout: *seconds
        capabilities: *strings
        metadata: *pairs
        snapshot: {$ref: "#/components/schemas/NewSnapshot", description: Keeps the fork's snapshot}
    Sandbox:
      type: object
      properties:
        sandboxID: &string {type: string}
        templateID: *string
        clientID: *string
        envdVersion: *string
        state: {enum: [running, paused]}
        startedAt: &time {type: string, format: date-time}
        endAt: *time
        cpuCount: &integer {type: integer}
        memoryMB: *integer
        diskSizeMB: {const: 0, description: The node decides the size. The metrics have it.}
        metadata: *pairs
        domain: *string
        allowInternetAccess: {type: boolean}
        network: {$ref: "#/components/schemas/Network"}
        lifecycle: {type: object, properties: {onTimeout: {enum: [kill, pause]}, autoResume: {type: boolean}}}
        envdAccessToken: {type: string, description: "For its commands and files, as X-Access-Token"}
        trafficAccessToken: {type: string, description: "For its ports, as E2b-Traffic-Access-Token"}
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
        durable: {type: boolean, description: The registry has it.}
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
      properties: {kind: *string, target: *string, reason: *string, count: *integer, last: *time}
    File:
      type: object
      properties: {name: *string, path: *string, type: {const: file}, metadata: *pairs}
    Error:
      type: object
      properties: {code: *integer, message: *string, error_code: *string}
