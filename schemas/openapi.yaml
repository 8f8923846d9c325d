openapi: 3.1.0
info:
  title: Berth
  version: "1"
  description: A microVM for each task. docs/api.md explains the conventions. The same port serves E2B's API, which docs/e2b.md lists.
  license: {name: Apache-2.0, identifier: Apache-2.0}
security:
  - key: []

paths:
  /healthz:
    get:
      operationId: health
      summary: Whether this edge can reach the bus and the database
      security: []
      responses:
        "200":
          description: It can.
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
        default: &error {$ref: "#/components/responses/Error"}
  /readyz:
    get:
      operationId: readiness
      summary: Whether a sandbox of the default size can start now
      security: []
      responses:
        "200":
          description: This edge is healthy, and a node is heard, open and has room.
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
        default: *error
  /:
    get:
      operationId: root
      summary: Leads to the web console
      security: []
      responses:
        "302": {description: To console/.}
        default: *error
  /console/{path}:
    get:
      operationId: console
      summary: The web console's files
      security: []
      parameters:
        - {name: path, in: path, required: true, schema: {type: string}, description: Empty for the page itself.}
      responses:
        "200": {description: The file., content: {"*/*": {schema: {type: string}}}}
        default: *error
  /openapi.json:
    get:
      operationId: openapi
      summary: This document
      security: []
      responses:
        "200":
          description: The document.
          content: {application/json: {schema: {type: object}}}
        default: *error

  /v1/sandboxes:
    post:
      operationId: createSandbox
      summary: Create a sandbox
      parameters:
        - &prefer {$ref: "#/components/parameters/Prefer"}
        - &idempotency {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/CreateSandbox"}}}
      responses:
        "202": &accepted {$ref: "#/components/responses/Accepted"}
        default: *error
    get:
      operationId: listSandboxes
      summary: List sandboxes, newest first
      description: >-
        Deleted sandboxes are listed only for `state=deleted`. Any number of `metadata.KEY=VALUE`
        parameters filter by label.
      parameters:
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - &cursor {name: cursor, in: query, schema: {type: string}, description: The last page's next_cursor.}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/State"}}
        - {name: template, in: query, schema: {type: string, minLength: 1}}
        - {name: name, in: query, schema: {type: string, minLength: 1}}
        - {name: id_prefix, in: query, schema: {type: string, pattern: "^sbx_[a-z0-9]{4,48}$"}}
        - {name: parent_id, in: query, schema: {type: string, minLength: 1}, description: Only the forks of that sandbox.}
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
                  next_cursor: &nullable_text {type: [string, "null"]}
        default: *error
  /v1/sandboxes/{id}:
    parameters:
      - &id {name: id, in: path, required: true, schema: {type: string}}
    get:
      operationId: getSandbox
      summary: Get a sandbox, also a deleted one
      responses:
        "200":
          description: The sandbox.
          content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
        default: *error
    patch:
      operationId: updateSandbox
      summary: Change a sandbox, at once
      description: A field that is left out stays as it is. A duration that is null or `0s` is never.
      parameters: [*idempotency]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                <<: &policy
                  idle_timeout: &limit_of_time {oneOf: [{$ref: "#/components/schemas/Duration"}, {type: "null"}]}
                  idle_action: {enum: [suspend, pause, delete], default: suspend}
                  auto_wake: {type: boolean, default: true}
                  ttl_action: {enum: [delete, suspend, stop], default: delete}
                  ttl_scope: {enum: [life, run], default: life}
                  on_crash: {enum: [reboot, resume], default: reboot}
                  rolling_snapshots:
                    type: object
                    additionalProperties: false
                    properties:
                      disk_interval: {<<: *limit_of_time, default: 5m}
                      full_interval: {<<: *limit_of_time, default: 30m}
                      durable_interval: {<<: *limit_of_time, description: "By default 15m with an S3 store, and otherwise 0s."}
                ttl: {<<: *limit_of_time, description: From now.}
                metadata: {$ref: "#/components/schemas/Strings", description: Replaces all of it.}
                credentials: &names {type: array, maxItems: 32, items: {type: string}, description: Credentials' names.}
                resources: {$ref: "#/components/schemas/Resources", description: Only while stopped. A disk only grows.}
      responses:
        "200":
          description: The sandbox as it is now.
          content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
        default: *error
    delete:
      operationId: deleteSandbox
      summary: Delete a sandbox, in any state
      parameters: [*prefer, *idempotency]
      responses: &begun {"202": *accepted, default: *error}
  /v1/sandboxes/{id}:pause:
    post:
      operationId: pauseSandbox
      summary: Freeze a sandbox on its node
      parameters: &lifecycle [*id, *prefer, *idempotency]
      responses: *begun
  /v1/sandboxes/{id}:suspend:
    post:
      operationId: suspendSandbox
      summary: Put a sandbox away in the object store, with its memory
      parameters: *lifecycle
      responses: *begun
  /v1/sandboxes/{id}:stop:
    post:
      operationId: stopSandbox
      summary: End a sandbox's processes, and put its disk away
      parameters: *lifecycle
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                grace: {$ref: "#/components/schemas/Duration", default: 10s, description: "How long its processes get after SIGTERM; at most an hour. With 0s they get no signal."}
      responses: *begun
  /v1/sandboxes/{id}/lease:
    put:
      operationId: renewLease
      summary: Renew the lease that a sandbox was created with
      parameters: [*id]
      responses:
        "200":
          description: When it now ends.
          content:
            application/json:
              schema:
                type: object
                required: [lease_expires_at]
                properties:
                  lease_expires_at: &lease_end {type: [string, "null"], format: date-time, description: Null without a lease and while it is being created.}
        default: *error
  /v1/sandboxes/{id}:wake:
    post:
      operationId: wakeSandbox
      summary: Run a paused, suspended, stopped or failed sandbox again
      parameters: *lifecycle
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                queue_timeout: &queue_timeout {$ref: "#/components/schemas/Duration", description: How long to wait for room; at most a day.}
      responses: *begun
  /v1/sandboxes/{id}:fork:
    post:
      operationId: forkSandbox
      summary: Copy a sandbox, with its memory and processes
      description: The operation's result has `sandbox_ids` and `errors`. It fails only if no child starts.
      parameters: *lifecycle
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                count: {type: integer, minimum: 1, maximum: 100, default: 1}
                children:
                  type: array
                  minItems: 1
                  maxItems: 100
                  items:
                    type: object
                    additionalProperties: false
                    properties:
                      name: {type: string}
                      env: {$ref: "#/components/schemas/Strings", description: On top of the parent's.}
                      metadata: {$ref: "#/components/schemas/Strings", description: On top of the parent's.}
                ttl: {$ref: "#/components/schemas/Duration", description: Of each child.}
                ttl_scope: {enum: [life, run], description: By default the parent's.}
                inherit_credentials: {type: boolean, description: Copy those that are scoped to the parent.}
                queue_timeout: *queue_timeout
      responses: *begun
  /v1/sandboxes/{id}:snapshot:
    post:
      operationId: snapshotSandbox
      summary: Take a snapshot
      description: The operation's result has `snapshot_id`.
      parameters: *lifecycle
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                kind: &kind {enum: [full, disk], default: full}
                label: {type: string, maxLength: 256}
                durable: {type: boolean, default: true, description: False keeps it on the node until the sandbox leaves.}
                cache: {type: boolean, description: "As a build's step: listed only for origin=build, and it expires."}
      responses: *begun
  /v1/sandboxes/{id}:rollback:
    post:
      operationId: rollbackSandbox
      summary: Take a sandbox back to one of its snapshots, or to the one that it was created from
      parameters: *lifecycle
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [snapshot_id]
              additionalProperties: false
              properties:
                snapshot_id: {type: string}
                boot: &boot {type: boolean, description: "Boot the disk of a full snapshot, and leave its memory."}
      responses: *begun
  /v1/sandboxes/{id}/snapshots:
    parameters: [*id]
    get:
      <<: &list_snapshots
        parameters:
          - *limit
          - *cursor
          - {name: kind, in: query, schema: {enum: [full, disk]}}
          - {name: origin, in: query, schema: &origin {enum: [request, rolling, interval, suspend, stop, crash, build, node_lost]}}
          - {name: label, in: query, schema: {type: string, minLength: 1}}
          - {name: id_prefix, in: query, schema: {type: string, pattern: "^snap_[a-z0-9]{4,48}$"}}
        responses:
          "200":
            description: A page.
            content:
              application/json:
                schema:
                  type: object
                  required: [data, next_cursor]
                  properties:
                    data: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
                    next_cursor: *nullable_text
          default: *error
      operationId: listSandboxSnapshots
      summary: List a sandbox's usable snapshots, newest first
  /v1/snapshots:
    get:
      <<: *list_snapshots
      operationId: listSnapshots
      summary: List the project's usable snapshots, newest first
  /v1/snapshots/{id}:
    parameters: [*id]
    get:
      operationId: getSnapshot
      summary: Get a snapshot
      responses:
        "200":
          description: The snapshot.
          content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}
        default: *error
    delete:
      operationId: deleteSnapshot
      summary: Delete a snapshot
      description: Sandboxes that came from it, or that would wake from it, are unharmed.
      parameters: [*prefer, *idempotency]
      responses: *begun
  /v1/events:
    get:
      <<: &follow_events
        parameters:
          - {name: Last-Event-ID, in: header, schema: {type: string}, description: Begin after this event. 0 is the oldest.}
          - {name: last_event_id, in: query, schema: {type: string}}
        responses:
          "200":
            description: Server-sent events, each with an id.
            content:
              text/event-stream:
                schema:
                  type: object
                  properties:
                    data: {type: string, contentMediaType: application/json, contentSchema: {$ref: "#/components/schemas/Event"}}
          default: *error
      operationId: followEvents
      summary: The project's lifecycle events, from now on
  /v1/sandboxes/{id}/events:
    parameters: [*id]
    get:
      <<: *follow_events
      operationId: followSandboxEvents
      summary: A sandbox's lifecycle events, from its start until it is deleted
  /v1/operations/{id}:
    get:
      operationId: getOperation
      summary: Get an operation, or wait for its end
      parameters: [*id, *prefer]
      responses:
        "200":
          description: The operation.
          content: {application/json: {schema: {$ref: "#/components/schemas/Operation"}}}
        default: *error

  /v1/credentials:
    post:
      operationId: createCredential
      summary: Keep a secret for the gateway to add to requests
      parameters: [*idempotency]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Credential", required: [name, value, hosts, inject]}
      responses:
        "201": &credential
          description: The credential, without its value.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Credential", required: [id, name, scope, hosts, inject, version]}
        default: *error
    get:
      operationId: listCredentials
      summary: List those of the organization, the project and its sandboxes
      parameters:
        - *limit
        - *cursor
        - &by_name {name: name, in: query, schema: {type: string, minLength: 1}}
        - &by_sandbox {name: sandbox_id, in: query, schema: {type: string, minLength: 1}}
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Credential"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/credentials/{id}:
    parameters: [*id]
    get:
      operationId: getCredential
      summary: Get a credential
      responses: {"200": *credential, default: *error}
    put:
      operationId: updateCredential
      summary: Rotate or change a credential
      description: A field that is left out stays as it is, and null clears one. The name and the scope cannot change.
      parameters: [*idempotency]
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/Credential"}}}
      responses: {"200": *credential, default: *error}
    delete:
      operationId: deleteCredential
      summary: Delete a credential, and end the requests that have it
      parameters: [*idempotency]
      responses: {"200": {$ref: "#/components/responses/Ok"}, default: *error}
  /v1/audit:
    get:
      operationId: listAudit
      summary: List what has been done with credentials and with the encryption key
      parameters: [*limit, *cursor, *by_name, *by_sandbox, {name: credential_id, in: query, schema: {type: string, minLength: 1}}]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/AuditRecord"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/encryption-key:
    get:
      operationId: getEncryptionKey
      summary: The key that the organization's data keys are wrapped under
      responses: &encryption_key
        "200":
          description: The key as it is now.
          content: {application/json: {schema: {$ref: "#/components/schemas/EncryptionKey"}}}
        default: *error
    put:
      operationId: setEncryptionKey
      summary: Wrap them under a key of the organization's own
      parameters: [*idempotency]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [provider, key]
              properties:
                provider: {enum: [vault_transit, aws_kms]}
                key: {type: string, description: "A Transit key's name, or a KMS key's id or ARN."}
      responses: *encryption_key
    delete:
      operationId: deleteEncryptionKey
      summary: Wrap them under the installation's master key again
      parameters: [*idempotency]
      responses: *encryption_key
  /v1/encryption-key:rotate:
    post:
      operationId: rotateEncryptionKey
      summary: Wrap them under the key's newest version
      parameters: [*idempotency]
      responses: *encryption_key
  /v1/sandboxes/{id}:exec:
    post:
      operationId: exec
      summary: Run a command and wait for its output
      parameters: [*id, *idempotency]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [command]
              additionalProperties: false
              properties:
                <<: &command
                  command:
                    type: array
                    minItems: 1
                    items: {type: string}
                    description: The program and its arguments. There is no implied shell.
                  cwd: {type: string, description: "By default the user's home, where a relative path also starts."}
                  env: {$ref: "#/components/schemas/Strings"}
                  user: {type: string, description: A name or a number. By default root.}
                  timeout: {$ref: "#/components/schemas/Duration"}
                  stdin: {type: boolean, description: Keep stdin open for input.}
                  pty: {$ref: "#/components/schemas/Terminal"}
                input: {type: string, description: Its whole stdin.}
                encoding: {enum: [text, base64], default: text, description: "Of input, stdout and stderr."}
                max_output_bytes:
                  type: integer
                  minimum: 0
                  maximum: 67108864
                  default: 16777216
                  description: Of stdout and stderr together. Each is sure of half.
      responses:
        "200":
          description: The command has ended.
          content:
            application/json:
              schema:
                type: object
                required: [process_id, exit_code, status, stdout, stderr, output_truncated, stdout_omitted_bytes, stderr_omitted_bytes]
                properties:
                  process_id: {type: string}
                  exit_code: {type: integer}
                  status: {$ref: "#/components/schemas/ExitStatus"}
                  stdout: {type: string}
                  stderr: {type: string}
                  output_truncated: {type: boolean}
                  stdout_omitted_bytes: {type: integer, description: How much of stdout is left out.}
                  stderr_omitted_bytes: {type: integer, description: How much of stderr is left out.}
        default: *error
  /v1/sandboxes/{id}/commands:
    post:
      operationId: startCommand
      summary: Start a command
      parameters: [*id, *idempotency]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [command], additionalProperties: false, properties: *command}
      responses:
        "201":
          description: It has started.
          content:
            application/json:
              schema:
                type: object
                required: [session_id, process_id, sandbox_id, state, attach]
                properties:
                  session_id: {type: string}
                  process_id: {type: string}
                  sandbox_id: {type: string}
                  state: &process_state {enum: [running, exited]}
                  attach:
                    type: object
                    required: [url, events_url, token, expires_at]
                    properties:
                      url: {type: string}
                      events_url: {type: string}
                      token: {type: string, description: Opens this process's events and WebSocket only.}
                      expires_at: &time {type: string, format: date-time}
        default: *error
  /v1/sessions/{id}/events:
    get:
      operationId: sessionEvents
      summary: Follow a command's output
      description: >-
        Server-sent events: attached, process_started, stdout, stderr, resync_required,
        process_exited, error and closed.
      security: [{key: []}, {token: []}]
      parameters:
        - *id
        - {name: Last-Event-ID, in: header, schema: {type: string}, description: Resume after this event.}
        - &last_event {name: last_event_id, in: query, schema: {type: string}, description: Resume after this event.}
      responses:
        "200": &events
          description: The events.
          content: {text/event-stream: {}}
        default: *error
  /v1/sandboxes/{id}/processes:
    get:
      operationId: listProcesses
      summary: List the commands that are running
      parameters: [*id, *limit, *cursor]
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Process"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/sandboxes/{id}/processes/{process_id}:
    get:
      operationId: getProcess
      summary: Get a command, running or ended
      parameters:
        - *id
        - &process_id {name: process_id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The command.
          content: {application/json: {schema: {$ref: "#/components/schemas/Process"}}}
        default: *error
  /v1/sandboxes/{id}/processes/{process_id}:kill:
    post:
      operationId: killProcess
      summary: End a command and every process that it started
      parameters: &steering [*id, *process_id, *idempotency]
      responses: &ok
        "200": {$ref: "#/components/responses/Ok"}
        default: *error
  /v1/sandboxes/{id}/processes/{process_id}:signal:
    post:
      operationId: signalProcess
      summary: Send a signal to a command's process group
      parameters: *steering
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [signal]
              additionalProperties: false
              properties:
                signal: {type: [string, integer], examples: [SIGTERM, INT, 9]}
      responses: *ok
  /v1/sandboxes/{id}/processes/{process_id}:input:
    post:
      operationId: writeInput
      summary: Write to a command's stdin
      description: The answer waits until the command has read all but 128 KiB.
      parameters: *steering
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                data_base64: {type: string, contentEncoding: base64}
                close: {type: boolean}
                offset:
                  type: integer
                  minimum: 0
                  description: Where the data belongs in stdin. With it, a repeated request writes nothing twice.
      responses: *ok
  /v1/sandboxes/{id}/processes/{process_id}:resize:
    post:
      operationId: resizeTerminal
      summary: Resize a command's terminal
      parameters: *steering
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Terminal", required: [cols, rows]}
      responses: *ok
  /v1/sessions/{id}/attach:
    get:
      operationId: attach
      summary: Follow and steer a command over a WebSocket
      description: >-
        The server sends the same events as over SSE, one per text message. The client sends attach,
        input, resize, signal, close_stdin, heartbeat and close. Without a credential in the
        handshake, the first message must be attach, with the token.
      security: [{key: []}, {token: []}, {}]
      parameters: [*id, *last_event]
      responses:
        "101": {description: The WebSocket is open.}
        default: *error
  /v1/sandboxes/{id}/stats:
    get:
      operationId: stats
      summary: What the guest says that it is using
      parameters: [*id]
      responses:
        "200":
          description: The figures.
          content: {application/json: {schema: {$ref: "#/components/schemas/Stats"}}}
        default: *error

  /v1/sandboxes/{id}/files:
    parameters: &file_parameters
      - *id
      - {name: path, in: query, required: true, schema: {type: string}, description: "Any bytes, percent-encoded."}
      - {name: user, in: query, schema: {type: string}, description: Act as this user. By default root.}
    get:
      operationId: readFile
      summary: Read a regular file
      parameters:
        - {name: Range, in: header, schema: {type: string, examples: [bytes=0-99, bytes=-100]}}
      responses:
        "200": {description: The file., content: &bytes {application/octet-stream: {}}}
        "206": {description: The range., content: *bytes}
        default: *error
    put:
      operationId: writeFile
      summary: Replace a file in one step, making its parents
      parameters:
        - {name: mode, in: query, schema: {type: string, examples: ["755"]}, description: Octal.}
        - *idempotency
      requestBody: {content: *bytes}
      responses: &entry
        "200":
          description: The entry.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: *error
  /v1/sandboxes/{id}/archive:
    parameters: *file_parameters
    get:
      operationId: readArchive
      summary: Read a directory's content as tar
      responses:
        "200": {description: The archive., content: &tar {application/x-tar: {}}}
        default: *error
    put:
      operationId: writeArchive
      summary: Unpack tar, plain, gzip or zstd, into a directory
      parameters: [*idempotency]
      requestBody: {required: true, content: *tar}
      responses: *entry
  /v1/sandboxes/{id}/files:stat:
    post:
      operationId: statFile
      summary: Describe a path, without following a link at its end
      parameters: [*id]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties: &path
                path: {type: string}
                path_base64: &raw_name {type: string, contentEncoding: base64, description: For a name that is not UTF-8.}
                user: {type: string}
      responses: *entry
  /v1/sandboxes/{id}/files:list:
    post:
      operationId: listFiles
      summary: List a directory, depth first and in the order of names
      parameters: [*id, *limit, *cursor]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                <<: *path
                depth: {type: integer, minimum: 1, maximum: 256, default: 1}
                recursive: {type: boolean, description: The same as the greatest depth.}
                limit: {type: integer, minimum: 1, maximum: 1000}
                cursor: {type: string}
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Entry"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/sandboxes/{id}/files:mkdir:
    post:
      operationId: makeDirectory
      summary: Make a directory
      parameters: [*id, *idempotency]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                <<: *path
                recursive: {type: boolean, default: true, description: "Make parents, and accept one that exists."}
                mode: {type: [integer, string], examples: [448, "0700"]}
      responses: *entry
  /v1/sandboxes/{id}/files:remove:
    post:
      operationId: removeFile
      summary: Remove a file or directory
      parameters: [*id, *idempotency]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                <<: *path
                recursive: {type: boolean, default: false}
      responses: *ok
  /v1/sandboxes/{id}/files:rename:
    post:
      operationId: renameFile
      summary: Rename within one file system, making parents and replacing the target
      parameters: [*id, *idempotency]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                old_path: {type: string}
                old_path_base64: *raw_name
                new_path: {type: string}
                new_path_base64: *raw_name
                user: {type: string}
      responses: *entry
  /v1/sandboxes/{id}/files:watch:
    parameters: *file_parameters
    get:
      operationId: watchFiles
      summary: Follow changes to a file or directory
      description: "Server-sent events: file_event, error and closed. The watch is in place once the headers arrive."
      parameters:
        - {name: recursive, in: query, schema: {type: boolean}}
      responses: {"200": *events, default: *error}

  /v1/sandboxes/{id}/network-policy:
    parameters: [*id]
    get:
      operationId: getNetworkPolicy
      summary: The sandbox's network policy, or the operator's default if it has none
      responses: &network_policy_responses
        "200":
          description: The policy, with names and methods in their normal form.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/NetworkPolicy"}
        default: *error
    put:
      operationId: setNetworkPolicy
      summary: Replace the policy. It answers once no connection is open that the new one forbids
      parameters: [*idempotency]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NetworkPolicy"}
      responses: *network_policy_responses
  /v1/sandboxes/{id}/egress-log:
    get:
      operationId: listEgressDecisions
      summary: List what the gateway has allowed and refused, newest first
      parameters: [*id, *limit, *cursor, {name: decision, in: query, schema: &decision {enum: [allow, deny]}}]
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data:
                    type: array
                    items:
                      type: object
                      required: [time, host, port, decision, reason]
                      properties:
                        time: {type: string, format: date-time}
                        host: {type: string}
                        port: {type: integer, description: 53 for a look-up.}
                        decision: *decision
                        reason: {type: string}
                  next_cursor: *nullable_text
        default: *error
  /v1/sandboxes/{id}/ports:
    get:
      operationId: listOpenPorts
      summary: List the ports that are open to anyone
      parameters: [*id, *limit, *cursor]
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Port"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/sandboxes/{id}/ports/{port}:open:
    post:
      operationId: openPort
      summary: Let anyone reach a port
      parameters: &port_parameters
        - *id
        - &port {name: port, in: path, required: true, schema: {type: integer, minimum: 1, maximum: 65535}}
        - *idempotency
      responses: &port_answer
        "200":
          description: The port's addresses.
          content: {application/json: {schema: {$ref: "#/components/schemas/Port"}}}
        default: *error
  /v1/sandboxes/{id}/ports/{port}:close:
    post:
      operationId: closePort
      summary: Make a port private again
      parameters: *port_parameters
      responses: *ok
  /v1/sandboxes/{id}/ports/{port}:token:
    post:
      operationId: portToken
      summary: Make a token that opens only this port
      parameters: *port_parameters
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                expires_in: {$ref: "#/components/schemas/Duration", default: 1h, description: From 1s to 30d.}
      responses: *port_answer
  /v1/sandboxes/{id}/ports/{port}:connect:
    post:
      operationId: connectPort
      summary: Turn this connection into a TCP connection to the port
      parameters:
        - *id
        - *port
        - {name: Upgrade, in: header, required: true, schema: {const: tcp}}
      responses:
        "101": {description: Raw bytes follow in both directions.}
        default: *error
  /v1/sandboxes/{id}/ports/{port}/{path}:
    parameters:
      - *id
      - *port
      - {name: path, in: path, required: true, schema: {type: string}, description: "The guest's own, with any slashes."}
    get: &proxy
      summary: HTTP or a WebSocket into the guest, with any method
      security: [{key: []}, {port_token: []}, {}]
      responses:
        default: {description: "The guest's response, or an error: 502 if it gave none."}
    post: *proxy
    put: *proxy
    patch: *proxy
    delete: *proxy
    options: *proxy

  /v1/sandboxes/{id}/layer:
    get:
      operationId: readLayer
      summary: Read a file or directory of the sandbox's disk as a layer, with owners, hard links, devices and extended attributes
      parameters:
        - *id
        - {name: path, in: query, required: true, schema: {type: string}, description: "Links are followed, and nothing that is mounted is seen. The entries have their whole paths."}
        - {name: include, in: query, schema: {type: string}, description: "A pattern as in .dockerignore. Below the path, only what it matches is sent, and directories that may lead to a match."}
      responses:
        "200": {description: The layer., content: *tar}
        default: *error
    put:
      operationId: writeLayer
      summary: Lay an image's layer over the sandbox's disk, with owners, devices, extended attributes and whiteouts
      parameters:
        - *id
        - *idempotency
        - {name: merge, in: query, schema: {type: boolean}, description: "No whiteouts, and directories that exist stay as they are."}
        - {name: update, in: query, schema: {type: boolean}, description: "In the place of merge, as COPY does: directories that exist take their entries' attributes."}
      requestBody: {required: true, content: *tar}
      responses: *entry
  /v1/templates:
    get:
      operationId: listTemplates
      summary: List the organization's templates and the built-in ones
      parameters: [*limit, *cursor]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/TemplateSummary"}}
                  next_cursor: *nullable_text
        default: *error
    post:
      operationId: putTemplate
      summary: Tag a release, or make one of a snapshot's disk without trying it
      parameters: [*idempotency]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                name: {type: string, description: "NAME or NAME:TAG. A release without one is kept for a day."}
                source: {type: string, description: "A template, or an image, which is pulled first. With resources or a config it gives only its disk."}
                snapshot_id: {type: string, description: In place of a source.}
                image: {type: string, description: "In place of a name, as a pull ends: the snapshot is this image of the project's."}
                image_digest: {type: string, description: That of the image's manifest or index.}
                resources: {$ref: "#/components/schemas/Resources"}
                config: {$ref: "#/components/schemas/TemplateConfig"}
      responses:
        "201": &template
          description: The release.
          content: {application/json: {schema: {$ref: "#/components/schemas/Template"}}}
        default: *error
  /v1/templates/{template}:
    parameters:
      - {name: template, in: path, required: true, schema: {type: string}, description: "NAME, NAME:TAG, NAME@sha256:HEX or sha256:HEX; or a pulled image, with %2F for each slash."}
    get:
      operationId: getTemplate
      summary: Get a release, with its template's tags
      responses: {"200": *template, default: *error}
    delete:
      operationId: deleteTemplate
      summary: Delete a whole template by its name, a tag, or a release with its tags
      description: Sandboxes and snapshots of it are unharmed.
      parameters: [*idempotency]
      responses: *ok
  /v1/templates:build:
    post:
      operationId: buildTemplate
      summary: Start a build
      parameters:
        - *idempotency
        - name: X-Build-Options
          in: header
          description: With it the body is tar, either a Dockerfile's context or an image's archive.
          content: &build_options {application/json: {schema: {$ref: "#/components/schemas/BuildOptions"}}}
      requestBody:
        required: true
        content: {<<: [*build_options, *tar]}
      responses:
        "202": &build
          description: The build.
          content: {application/json: {schema: {$ref: "#/components/schemas/Build"}}}
        default: *error
  /v1/templates:prune:
    post:
      operationId: pruneBuildCache
      summary: Delete the project's cached build steps
      parameters: [*idempotency]
      responses: *ok
  /v1/images:
    get:
      operationId: listImages
      summary: List the images that the project has pulled
      parameters: [*limit, *cursor]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor, default_registry]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Image"}}
                  next_cursor: *nullable_text
                  default_registry: {type: string, description: That of an image whose name has none.}
        default: *error
  /v1/images:pull:
    post:
      operationId: pullImage
      summary: Pull an image, unless the project has what its tag points at
      description: It answers once the registry has said that it has the image.
      parameters: [*idempotency]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [image]
              properties:
                image: {type: string, examples: ["registry.example.com/team/app:1.2"]}
                registries: {$ref: "#/components/schemas/Registries"}
                queue_timeout: {$ref: "#/components/schemas/Duration", description: How long its sandbox may wait for room.}
      responses: {"202": *build, default: *error}
  /v1/builds:
    get:
      operationId: listBuilds
      summary: List the project's builds of the last 30 days
      parameters: [*limit, *cursor, *by_name]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Build"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/builds/{id}:
    get:
      operationId: getBuild
      summary: Get a build
      parameters: [*id]
      responses: {"200": *build, default: *error}
  /v1/builds/{id}:cancel:
    post:
      operationId: cancelBuild
      summary: Have a build stopped, if it still runs
      parameters: [*id, *idempotency]
      responses: {"202": *build, default: *error}
  /v1/builds/{id}/logs:
    parameters: [*id]
    get:
      <<: *follow_events
      operationId: followBuild
      summary: A build's output from its start
      responses:
        "200":
          description: "Server-sent events: `log {text, lost_bytes}`, and at last `ended` with the build's fields."
          content: {text/event-stream: {}}
        default: *error
  /v1/pools:
    get:
      operationId: listPools
      summary: List the warm pools that the project has set
      parameters: [*limit, *cursor]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Pool"}}
                  next_cursor: *nullable_text
        default: *error
    put:
      operationId: setPool
      summary: Set how many warm VMs each node keeps of a template or a full snapshot
      parameters: [*idempotency]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Pool"}}}
      responses: *ok

  /v1/organizations:
    post:
      operationId: createOrganization
      summary: Make an organization, with a project named `default` (operator)
      parameters: [*idempotency]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [name]
              properties:
                name: &tenant_name {type: string, pattern: "^[A-Za-z0-9._-]{1,64}$"}
                quotas: &quotas {$ref: "#/components/schemas/Quotas"}
      responses:
        "201":
          description: The organization.
          content: {application/json: {schema: {$ref: "#/components/schemas/Organization"}}}
        default: *error
    get:
      operationId: listOrganizations
      summary: List the key's organization, or for an operator all
      parameters: [*limit, *cursor, *by_name]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Organization"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/organizations/{id}:
    parameters: [*id]
    get:
      operationId: getOrganization
      summary: Get an organization, with its quotas and what it uses
      responses: &organization
        "200":
          description: The organization.
          content: {application/json: {schema: {$ref: "#/components/schemas/Organization"}}}
        default: *error
    patch:
      operationId: updateOrganization
      summary: Change the quotas that are given; null lifts one (operator)
      parameters: [*idempotency]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                quotas: *quotas
      responses: *organization
  /v1/projects:
    post:
      operationId: createProject
      summary: Make a project (admin)
      parameters: [*idempotency]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [name]
              properties:
                name: *tenant_name
                organization_id: &other_organization {type: string, minLength: 1, description: By default the key's own. Only an operator sees another.}
      responses:
        "201":
          description: The project.
          content: {application/json: {schema: {$ref: "#/components/schemas/Project"}}}
        default: *error
    get:
      operationId: listProjects
      summary: List the key's project, or for an admin the organization's
      parameters: [*limit, *cursor, *by_name, &by_organization {name: organization_id, in: query, schema: *other_organization}]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Project"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/keys:
    post:
      operationId: createKey
      summary: Make an API key (admin)
      parameters: [*idempotency]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                name: {type: string, maxLength: 128}
                role: {enum: [admin, member, read-only], default: member}
                organization_id: *other_organization
                project_id: {type: string, minLength: 1, description: The caller's own or else the first of the organization that is named.}
                expires_at: {type: string, format: date-time}
                expires_in: {$ref: "#/components/schemas/Duration", description: 0s is never.}
      responses:
        "201":
          description: The key.
          content: {application/json: {schema: {$ref: "#/components/schemas/Key"}}}
        default: *error
    get:
      operationId: listKeys
      summary: List an organization's keys (admin)
      parameters: [*limit, *cursor, *by_organization, {name: project_id, in: query, schema: {type: string, minLength: 1}}]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Key"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/keys/{id}:
    delete:
      operationId: revokeKey
      summary: Revoke a key, and the tokens that it has been given (admin)
      parameters: [*id, *idempotency]
      responses:
        "200":
          description: The key.
          content: {application/json: {schema: {$ref: "#/components/schemas/Key"}}}
        default: *error
  /v1/audit-log:
    get:
      operationId: listMutations
      summary: List the changes that have been asked for in an organization (admin)
      parameters: [*limit, *cursor, *by_organization, *by_sandbox, {name: actor, in: query, schema: {type: string, minLength: 1}}]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Mutation"}}
                  next_cursor: *nullable_text
        default: *error

  /v1/nodes:
    get:
      operationId: listNodes
      summary: List the nodes (operator)
      parameters: [*limit, *cursor]
      responses:
        "200":
          description: A page, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [data, next_cursor]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Node"}}
                  next_cursor: *nullable_text
        default: *error
  /v1/nodes/{id}:
    parameters: [*id]
    get:
      operationId: getNode
      summary: Get a node (operator)
      responses: &node
        "200":
          description: The node.
          content: {application/json: {schema: {$ref: "#/components/schemas/Node"}}}
        default: *error
    delete:
      operationId: removeNode
      summary: Give up a node that is silent or lost, with whatever it still has (operator)
      parameters: [*idempotency]
      responses: *node
  /v1/nodes/{id}:cordon:
    post:
      operationId: cordonNode
      summary: Place nothing more on a node (operator)
      parameters: [*id, *idempotency]
      responses: *node
  /v1/nodes/{id}:uncordon:
    post:
      operationId: uncordonNode
      summary: End a cordon or a drain (operator)
      parameters: [*id, *idempotency]
      responses: *node
  /v1/nodes/{id}:drain:
    post:
      operationId: drainNode
      summary: Cordon a node, and move its sandboxes to others (operator)
      description: It is done once the node's `usage.sandboxes` is 0.
      parameters: [*id, *idempotency]
      responses: *node
  /v1/store/check:
    post:
      operationId: startStoreCheck
      summary: Begin to check the object store against the database, unless a check is running (operator)
      parameters: [*idempotency]
      responses: &store_check
        "200":
          description: The check as it stands.
          content: {application/json: {schema: {$ref: "#/components/schemas/StoreCheck"}}}
        default: *error
    get:
      operationId: getStoreCheck
      summary: The last check of the object store (operator)
      responses: *store_check

components:
  securitySchemes:
    key: {type: http, scheme: bearer, description: "An API key, or a token where one is accepted."}
    token: {type: apiKey, in: query, name: token}
    port_token: {type: apiKey, in: header, name: X-Berth-Token, description: Or berth_token in the query.}
  parameters:
    Prefer:
      name: Prefer
      in: header
      description: "`wait=SECONDS` holds the answer until the operation ends, for at most 600 seconds."
      schema: {type: string, examples: ["wait=30"]}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: For 24 hours the same request gets the first answer, and a different one 409.
      schema: {type: string, minLength: 1, maxLength: 255}
  responses:
    Error:
      description: The request failed.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Ok:
      description: Done.
      content:
        application/json:
          schema: {type: object, required: [ok], properties: {ok: {const: true}}}
    Accepted:
      description: The operation is recorded and will finish. `operation` comes with `Prefer`.
      content:
        application/json:
          schema:
            type: object
            required: [operation_id, sandbox_id]
            properties:
              operation_id: {type: string}
              sandbox_id: {type: string}
              operation: {$ref: "#/components/schemas/Operation"}
  schemas:
    Code:
      enum: [invalid_request, unauthorized, forbidden, not_found, conflict, failed_precondition,
             capacity_unavailable, rate_limited, quota_exceeded, idempotency_conflict, operation_failed,
             service_unavailable, internal]
    Error:
      type: object
      required: [code, message, request_id, retryable, details]
      properties:
        code: {$ref: "#/components/schemas/Code"}
        message: {type: string}
        request_id: {type: string}
        retryable: {type: boolean}
        details:
          type: array
          items: {type: object, required: [key, value], properties: {key: {type: string}, value: {type: string}}}
    Strings: {type: object, additionalProperties: {type: string}}
    Duration: {type: string, pattern: "^([0-9.]+(ms|s|m|h|d))+$", examples: [30s, 1.5m, 6h, 2d]}
    State:
      enum: [creating, running, pausing, paused, resuming, suspending, suspended, restoring, stopping, stopped,
             starting, failed, deleting, deleted]
    Resources:
      type: object
      additionalProperties: false
      properties:
        vcpu: {type: integer, minimum: 1, maximum: 32, default: 1}
        memory_mib: {type: integer, minimum: 128, maximum: 262144, default: 512}
        disk_mib: {type: integer, minimum: 1, maximum: 1048576, default: 4096, description: At least the template's.}
    CreateSandbox:
      type: object
      additionalProperties: false
      properties:
        <<: *policy
        idle_timeout: {$ref: "#/components/schemas/Duration", default: 6h, description: 0s is never.}
        ttl: {$ref: "#/components/schemas/Duration"}
        template: {type: string, default: base, description: "NAME, NAME:TAG, NAME@sha256:HEX or sha256:HEX. A name that is no template's is an image's."}
        pull: &pull {enum: [missing, always, never], default: missing, description: When an image is fetched. With always its tag is checked.}
        registries: {$ref: "#/components/schemas/Registries"}
        start: {type: boolean, description: Run an image's ENTRYPOINT and CMD. A template's start command always runs.}
        snapshot_id: {type: string, description: In place of a template. Its size and env are then the defaults.}
        boot: *boot
        bare: {type: boolean, description: "As a build's: without the template's config or the snapshot's network policy, and with /run on the disk."}
        name: {type: string, maxLength: 128, description: Unique among the project's sandboxes that are not deleted.}
        env: {$ref: "#/components/schemas/Strings"}
        metadata: {$ref: "#/components/schemas/Strings"}
        resources: {$ref: "#/components/schemas/Resources"}
        runtime: {enum: [auto, qemu, firecracker, fc], description: Only a preference.}
        require_kvm: {type: boolean, description: Refuse rather than emulate.}
        queue_timeout: *queue_timeout
        lease: {$ref: "#/components/schemas/Duration", description: "It is deleted after this long without a renewal; from 1s to 1d."}
        credentials: *names
        network_policy: {$ref: "#/components/schemas/NetworkPolicy"}
    TemplateConfig:
      type: object
      additionalProperties: false
      properties:
        env: {$ref: "#/components/schemas/Strings"}
        user: {type: string, description: "USER or USER:GROUP; empty is root."}
        workdir: {type: string, description: Empty is the user's home.}
        entrypoint: &words {type: array, maxItems: 256, items: {type: string}}
        command: {<<: *words, description: It follows the entrypoint in the start command.}
        shell: {<<: *words, description: The SHELL of a Dockerfile that starts from the template.}
        on_build: {<<: *words, description: "The instructions that such a Dockerfile runs first, as ONBUILD names them."}
        ready_command: *words
        ready_port: {type: integer, minimum: 0, maximum: 65535}
        ready_timeout: {$ref: "#/components/schemas/Duration", default: 60s}
    TemplateSummary:
      type: object
      required: [name, built_in, tags]
      properties:
        name: {type: string}
        built_in: {type: boolean}
        tags: {$ref: "#/components/schemas/Strings", description: Each tag's digest.}
    Template:
      $ref: "#/components/schemas/TemplateSummary"
      required: [digest, image, image_digest, named, resources, config, releases]
      properties:
        digest: {type: string}
        image: {<<: *nullable_text, description: "The whole name, if it is a pulled image. Its config then has a command that runs only with `start`."}
        image_digest: *nullable_text
        named: {type: boolean, description: Some template lists this release.}
        resources: {$ref: "#/components/schemas/Resources"}
        config: {$ref: "#/components/schemas/TemplateConfig"}
        releases:
          type: array
          description: The template's newest 1000.
          items: {type: object, required: [digest, created_at], properties: {digest: {type: string}, created_at: *time}}
    BuildOptions:
      type: object
      description: "It has one source: a context or a dockerfile, from, archive, sandbox_id or snapshot_id."
      additionalProperties: false
      required: [name]
      properties:
        name: {type: string, description: "NAME or NAME:TAG."}
        dockerfile: {type: string, description: Its text.}
        file: {type: string, default: Dockerfile, description: Or its path in the context.}
        dockerignore: {type: string, description: "Patterns, in the place of the context's ignore file."}
        secrets:
          type: array
          maxItems: 64
          description: For RUN --mount=type=secret. They are not stored.
          items:
            type: object
            additionalProperties: false
            required: [id]
            properties:
              id: {type: string}
              value: {type: string}
              value_base64: {type: string, description: In the place of value.}
        target: {type: string}
        build_args: {$ref: "#/components/schemas/Strings"}
        from: {type: string, description: A template or an image.}
        archive: {type: boolean, description: The body is an image's archive.}
        sandbox_id: {type: string}
        snapshot_id: {type: string}
        e2b: {type: object, description: "A recipe of E2B's Template.build, which its routes pass on. It is a source too."}
        no_cache: {type: boolean}
        resources: {$ref: "#/components/schemas/Resources"}
        config: {$ref: "#/components/schemas/TemplateConfig", description: It goes on top of the source's.}
        network_policy: {$ref: "#/components/schemas/NetworkPolicy"}
        credentials: *names
        pull: {<<: *pull, description: "When an image is fetched. With `from` the default is always."}
        registries: {$ref: "#/components/schemas/Registries"}
    Registries:
      type: array
      description: Logins. They are used for this request's pulls, and not stored.
      maxItems: 64
      items:
        type: object
        additionalProperties: false
        required: [host]
        properties:
          host: {type: string, examples: ["registry.example.com:5000"]}
          username: {type: string}
          password: {type: string}
          identity_token: {type: string, description: In place of those two.}
          plain_http: {type: boolean}
    Image:
      type: object
      required: [name, image_digest, digest, pulled_at]
      properties:
        name: {type: string, examples: ["registry.example.com/team/app:1.2"]}
        image_digest: {type: string, description: What its tag pointed at.}
        digest: {type: string, description: Its release's.}
        pulled_at: *time
    Build:
      type: object
      required: [id, name, state, step, digest, error, created_at, completed_at]
      properties:
        id: {type: string}
        name: {type: string}
        state: {enum: [running, succeeded, failed, canceled]}
        step: {type: string, description: "Where it is, or stopped."}
        digest: *nullable_text
        error: *nullable_text
        created_at: *time
        completed_at: {type: [string, "null"], format: date-time}
    Pool:
      type: object
      additionalProperties: false
      required: [size]
      properties:
        template: *nullable_text
        snapshot_id: *nullable_text
        resources: {$ref: "#/components/schemas/Resources"}
        size: {type: integer, minimum: 0, maximum: 1000, description: 0 removes the pool.}
        ready: {type: integer, readOnly: true, description: On all nodes together.}
    Credential:
      type: object
      additionalProperties: false
      properties:
        id: {type: string, readOnly: true}
        name: {type: string, pattern: "^[A-Za-z0-9._-]{1,64}$"}
        value: {type: string, writeOnly: true, minLength: 1, maxLength: 8192}
        scope:
          type: object
          additionalProperties: false
          properties:
            level: {enum: [organization, project, sandbox], default: project}
            sandbox_id: {type: string}
        hosts: {type: array, minItems: 1, items: {type: string, examples: [api.example.com, "*.example.org"]}}
        methods: {type: [array, "null"], items: {type: string}}
        path_prefix: *nullable_text
        inject:
          type: object
          description: It has exactly one of header, basic_user, query and form_field.
          additionalProperties: false
          properties:
            header: {type: string}
            basic_user: {type: string}
            query: {type: string}
            form_field: {type: string}
            format: {type: string, default: "{value}"}
            keep_existing:
              type: boolean
              default: false
              description: With header or basic_user. A request that has the header gets no credential, unless the header holds a placeholder.
            env: {type: string, writeOnly: true, description: The same as the credential's env.}
        env: {type: [string, "null"], description: A variable that gives commands a placeholder.}
        expires_at: {type: [string, "null"], format: date-time}
        rate_limit:
          type: [object, "null"]
          additionalProperties: false
          required: [requests, per]
          properties:
            requests: {type: integer, minimum: 1}
            per: {$ref: "#/components/schemas/Duration"}
        version: {type: integer, readOnly: true}
        created_at: {type: string, format: date-time, readOnly: true}
        updated_at: {type: string, format: date-time, readOnly: true}
    AuditRecord:
      type: object
      required: [time, actor, action, decision, reason, credential_id, name, sandbox_id, host]
      properties:
        time: {type: string, format: date-time}
        actor: {type: string, description: "An API key's id, node:NODE, a fork's operation id, or berth."}
        action: {enum: [create, rotate, update, delete, copy, assign, use, set_key, rotate_key, check_key]}
        decision: *decision
        reason: *nullable_text
        credential_id: *nullable_text
        name: *nullable_text
        sandbox_id: *nullable_text
        host: *nullable_text
    Quotas:
      type: object
      additionalProperties: false
      properties:
        sandboxes: &quota {type: [integer, "null"], minimum: 0}
        memory_mib: *quota
        stored_bytes: *quota
        requests_per_second: {<<: *quota, minimum: 1, maximum: 1000000}
    Organization:
      type: object
      required: [id, name, quotas, usage, created_at]
      properties:
        id: {type: string}
        name: {type: string}
        quotas: *quotas
        usage:
          type: object
          required: [sandboxes, memory_mib, stored_bytes]
          additionalProperties: {type: integer, minimum: 0}
        created_at: *time
    Project:
      type: object
      required: [id, organization_id, name, created_at]
      properties: {id: {type: string}, organization_id: {type: string}, name: {type: string}, created_at: *time}
    Key:
      type: object
      required: [id, name, role, project_id, organization_id, state, created_at, expires_at, revoked_at]
      properties:
        id: {type: string}
        key: {type: string, description: Only in the answer that makes it.}
        name: {type: string}
        role: {enum: [admin, member, read-only]}
        project_id: {type: string}
        organization_id: {type: string}
        state: {enum: [active, expired, revoked]}
        created_at: *time
        expires_at: {type: [string, "null"], format: date-time}
        revoked_at: {type: [string, "null"], format: date-time}
    Mutation:
      type: object
      required: [time, project_id, actor, action, request_id, sandbox_id, target_id, result]
      properties:
        time: *time
        project_id: {type: string}
        actor: {type: string, description: "A key's id, `token` for a sandbox's E2B token, or `bus`."}
        action: {type: string, description: "The method and path, or a bus command's action."}
        request_id: *nullable_text
        sandbox_id: *nullable_text
        target_id: {<<: *nullable_text, description: "The operation, process or other thing that it made or named."}
        result: {<<: *nullable_text, description: "`ok` or an error's code; null until it has been answered."}
    Node:
      type: object
      required: [id, state, mode, runtime, accelerator, platform, memory_mib, capacity, usage, warm_vms, pressure,
                 drain_obstacle, seen_at]
      properties:
        id: {type: string}
        state: {enum: [ready, silent, lost]}
        mode: {enum: [open, cordoned, draining, removed]}
        runtime: {type: string}
        accelerator: {enum: [kvm, emulation]}
        platform: {type: string, description: A snapshot's memory loads only where this fits.}
        memory_mib: {type: integer}
        capacity: &room
          type: object
          required: [sandboxes, memory_mib]
          additionalProperties: {type: integer}
        usage: *room
        warm_vms: {type: integer}
        pressure: {<<: *nullable_text, description: Why it admits nothing just now.}
        drain_obstacle: {<<: *nullable_text, description: What last kept a sandbox from moving.}
        seen_at: *time
    EncryptionKey:
      type: object
      required: [provider, key, state, problem, checked_at, wrapped_at]
      properties:
        provider: {enum: [builtin, vault_transit, aws_kms]}
        key: *nullable_text
        state: {enum: [active, unreachable, revoked]}
        problem: *nullable_text
        checked_at: {type: [string, "null"], format: date-time}
        wrapped_at: {type: [string, "null"], format: date-time}
    NetworkPolicy:
      type: object
      additionalProperties: false
      properties:
        version: {enum: [v1], writeOnly: true, description: Optional. There is only this one.}
        egress:
          type: object
          additionalProperties: false
          properties:
            default_action: {enum: [deny, allow], default: deny}
            allow: &rules {type: array, maxItems: 1024, items: {$ref: "#/components/schemas/Rule"}}
            deny: *rules
        tls_interception_exemptions: {type: array, maxItems: 1024, items: {type: string}}
    Rule:
      type: object
      description: It has exactly one of domain, wildcard_domain, ip, cidr and set. docs/network.md has the defaults.
      additionalProperties: false
      properties:
        domain: {type: string, examples: [api.example.com]}
        wildcard_domain: {type: string, examples: ["*.example.org"]}
        ip: {type: string}
        cidr: {type: string}
        set: {type: string, description: A list of rules that the operator has named.}
        ports: {type: array, minItems: 1, maxItems: 64, items: {type: integer, minimum: 1, maximum: 65535}}
        protocol: {enum: [http, tcp]}
        methods: {type: array, minItems: 1, maxItems: 16, items: {type: string}}
        path_prefix: {type: string, maxLength: 512}
    Sandbox:
      type: object
      required: [id, name, state, phase, failure_code, conditions, template, template_digest, resources, metadata, runtime,
                 accelerator, node_id, expires_at, lease_expires_at, created_at, updated_at, parent_id, snapshot_id, idle_timeout,
                 idle_action, auto_wake, ttl_action, ttl_scope, on_crash, rolling_snapshots, credentials]
      properties:
        credentials: *names
        <<: *policy
        id: {type: string}
        name: *nullable_text
        state: {$ref: "#/components/schemas/State"}
        phase: &phase {enum: [pulling, null], description: "While a create waits for its image, or for a template that Berth builds."}
        failure_code: *nullable_text
        conditions:
          type: array
          items:
            type: object
            required: [condition_type, status, reason, message]
            properties:
              condition_type: {type: string, examples: [ready, hardware_isolated, node_lost]}
              status: {enum: ["true", "false"]}
              reason: {type: string}
              message: {type: string}
        template: {type: string}
        template_digest: {type: string, description: Empty until its image has been pulled.}
        resources: {$ref: "#/components/schemas/Resources"}
        metadata: {$ref: "#/components/schemas/Strings"}
        runtime: {type: string, examples: [qemu]}
        accelerator: {enum: [kvm, emulation]}
        node_id: {type: string, description: "Where it is, or last was. Empty until it has had room."}
        parent_id: {<<: *nullable_text, description: The sandbox that it is a fork of.}
        snapshot_id: {<<: *nullable_text, description: The snapshot that it was created from.}
        expires_at: &nullable_time {type: [string, "null"], format: date-time}
        lease_expires_at: *lease_end
        created_at: *time
        updated_at: *time
    Snapshot:
      type: object
      required: [id, sandbox_id, kind, origin, label, durable, stored_bytes, template, template_digest, resources,
                 created_at]
      properties:
        id: {type: string}
        sandbox_id: {type: string}
        kind: *kind
        origin: *origin
        label: *nullable_text
        durable: {type: boolean, description: It is in the object store.}
        stored_bytes: {type: integer, description: What it added to the object store.}
        template: {type: string}
        template_digest: {type: string}
        resources: {$ref: "#/components/schemas/Resources"}
        created_at: *time
    StoreCheck:
      type: object
      required: [state, started_at, completed_at, error, total, checked, finding_count, findings]
      properties:
        state: {enum: [running, completed, failed]}
        started_at: *time
        completed_at: *nullable_time
        error: {<<: *nullable_text, description: Why it could not go on.}
        total: {type: integer, description: Snapshots and templates.}
        checked: {type: integer}
        finding_count: {type: integer}
        findings:
          type: array
          maxItems: 1000
          items:
            type: object
            required: [result, problem, snapshot_id, template_digest, organization_id, sandboxes]
            properties:
              result: {enum: [damaged, unchecked]}
              problem: {type: string}
              snapshot_id: *nullable_text
              template_digest: *nullable_text
              organization_id: {<<: *nullable_text, description: Null for a built-in template.}
              sandboxes:
                type: array
                maxItems: 100
                description: Those that took the snapshot or would go back to it, or that are of the template.
                items:
                  type: object
                  required: [id, name, state]
                  properties:
                    id: {type: string}
                    name: *nullable_text
                    state: {$ref: "#/components/schemas/State"}
    Event:
      type: object
      required: [type, sandbox_id, time, version, state, failure_code, operation, detail]
      properties:
        type: {enum: [state_changed, operation_ended, crashed, recovered, rebooted, node_lost, adopted, disk_kept]}
        sandbox_id: {type: string}
        time: *time
        version: {type: integer, description: "Counts the sandbox's events, from 1."}
        state: {$ref: "#/components/schemas/State"}
        failure_code: *nullable_text
        operation: {oneOf: [{$ref: "#/components/schemas/Operation"}, {type: "null"}]}
        detail: {type: [object, "null"], description: "A crash's `cause`, the result of its recovery, or what a lost node has left."}
    Operation:
      type: object
      required: [id, kind, cause, state, phase, pull_id, target_type, target_id, terminal_error_code, terminal_error, result, created_at,
                 started_at, completed_at, updated_at]
      properties:
        id: {type: string}
        kind: {type: string, examples: [create_sandbox, suspend_sandbox, recover_sandbox, delete_snapshot]}
        cause: {enum: [request, call, idle, ttl, lease, interval, crash, reboot, update, key, shutdown, drain, node], description: Who began it.}
        state: {enum: [queued, running, succeeded, failed, canceled, expired]}
        phase: *phase
        pull_id: {<<: *nullable_text, description: "In that phase: the build whose log shows the progress."}
        target_type: {enum: [sandbox, snapshot, template]}
        target_id: {type: string}
        terminal_error_code: {oneOf: [{$ref: "#/components/schemas/Code"}, {type: "null"}]}
        terminal_error: *nullable_text
        result:
          type: [object, "null"]
          properties:
            sandbox_id: {type: string}
            from_pool: {type: boolean, description: The sandbox got a VM that was already loaded.}
            snapshot_id: {type: string}
            frozen_us: {type: integer, description: How long a snapshot kept a running guest frozen.}
            flushed: {type: boolean, description: "The guest wrote its files in time, before a pause, suspend, stop or snapshot."}
            graceful: {type: boolean, description: A stop has sent its processes SIGTERM and given them their time.}
            sandbox_ids: {type: array, items: {type: string}, description: "A fork's running children, in order."}
            errors:
              type: array
              items:
                type: object
                required: [index, sandbox_id, code, message]
                properties:
                  index: {type: integer}
                  sandbox_id: *nullable_text
                  code: {$ref: "#/components/schemas/Code"}
                  message: {type: string}
            recovery: {enum: [reboot, resume]}
            lost: {type: string}
            resumed_from: *time
            disk_snapshot_id: {type: string, description: The newer disk that a resume left behind.}
            not_resumed: {type: string, description: Why it rebooted although it was to resume.}
        created_at: *time
        started_at: *nullable_time
        completed_at: *nullable_time
        updated_at: *time
    Terminal:
      type: object
      additionalProperties: false
      properties:
        cols: {type: integer, minimum: 1, maximum: 65535, default: 80}
        rows: {type: integer, minimum: 1, maximum: 65535, default: 24}
    ExitStatus: {enum: [exited, signaled, timed_out, oom_killed]}
    Process:
      type: object
      required: [process_id, pid, command, cwd, user, state, started_at]
      properties:
        process_id: {type: string}
        pid: {type: integer}
        command: {type: array, items: {type: string}, description: Cut at 4096 bytes or 256 words.}
        cwd: {type: string}
        user: {type: string}
        state: *process_state
        started_at: *time
        exit_code: {type: integer, description: "128 plus the signal, 127 for no such program, 126 for one that cannot run."}
        exit_status: {$ref: "#/components/schemas/ExitStatus"}
        signal: {type: [integer, "null"]}
        ended_at: *time
    Entry:
      type: object
      required: [path, name, file_type, size_bytes, mode, modified_at, owner_uid, owner_gid, symlink_target]
      properties:
        path: {type: string}
        path_base64: *raw_name
        name: {type: string}
        file_type: {enum: [file, directory, symlink, fifo, socket, device]}
        size_bytes: {type: integer}
        mode: {type: integer, description: "The permission bits: 420 is 0644."}
        modified_at: *time
        owner_uid: {type: integer}
        owner_gid: {type: integer}
        symlink_target: *nullable_text
        symlink_target_base64: *raw_name
    Port:
      type: object
      required: [port, path, url]
      properties:
        port: {type: integer}
        path: {type: string}
        url: {type: [string, "null"], description: "By host name, with the token if there is one."}
        token: {type: string}
        expires_at: *time
    Stats:
      type: object
      required: [cpu, memory, disk, network, running_commands, last_active_at, sampled_at]
      properties:
        cpu:
          type: object
          required: [vcpu, used_percent, used_ms]
          properties:
            vcpu: {type: integer}
            used_percent: {type: integer, description: "Of all vCPUs, by commands, over the last five-second sample."}
            used_ms: {type: integer, description: By all commands so far.}
        memory: &usage
          type: object
          required: [total_bytes, used_bytes]
          additionalProperties: {type: integer}
        disk: *usage
        network: {type: object, required: [received_bytes, sent_bytes], additionalProperties: {type: integer}}
        running_commands: {type: integer}
        last_active_at: {<<: *nullable_time, description: When it last served a call or was busy. Reading stats is no activity.}
        sampled_at: *time
