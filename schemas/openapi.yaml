openapi: 3.1.0
info:
  title: Berth
  version: "1"
  description: A microVM for each task. docs/api.md explains the conventions.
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
        - {name: template, in: query, schema: {type: string}}
        - {name: name, in: query, schema: {type: string}}
        - {name: id_prefix, in: query, schema: {type: string}}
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
    delete:
      operationId: deleteSandbox
      summary: Delete a sandbox, in any state
      parameters: [*prefer, *idempotency]
      responses: {"202": *accepted, default: *error}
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
                  description: Of stdout and stderr together.
      responses:
        "200":
          description: The command has ended.
          content:
            application/json:
              schema:
                type: object
                required: [process_id, exit_code, status, stdout, stderr, output_truncated]
                properties:
                  process_id: {type: string}
                  exit_code: {type: integer}
                  status: {$ref: "#/components/schemas/ExitStatus"}
                  stdout: {type: string}
                  stderr: {type: string}
                  output_truncated: {type: boolean}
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
          content: {text/event-stream: {schema: {type: string}}}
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

components:
  securitySchemes:
    key: {type: http, scheme: bearer, description: "An API key, or a token where one is accepted."}
    token: {type: apiKey, in: query, name: token}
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
        template: {type: string, default: base, description: "NAME, NAME:TAG or NAME@sha256:HEX."}
        name: {type: string, maxLength: 128, description: Unique among the project's sandboxes that are not deleted.}
        env: {$ref: "#/components/schemas/Strings"}
        metadata: {$ref: "#/components/schemas/Strings"}
        resources: {$ref: "#/components/schemas/Resources"}
        runtime: {enum: [auto, qemu, firecracker, fc], description: Only a preference.}
        require_kvm: {type: boolean, description: Refuse rather than emulate.}
    Sandbox:
      type: object
      required: [id, name, state, failure_code, conditions, template, template_digest, resources, metadata, runtime,
                 accelerator, node_id, expires_at, created_at, updated_at]
      properties:
        id: {type: string}
        name: *nullable_text
        state: {$ref: "#/components/schemas/State"}
        failure_code: *nullable_text
        conditions:
          type: array
          items:
            type: object
            required: [condition_type, status, reason, message]
            properties:
              condition_type: {type: string, examples: [ready, hardware_isolated]}
              status: {enum: ["true", "false"]}
              reason: {type: string}
              message: {type: string}
        template: {type: string}
        template_digest: {type: string}
        resources: {$ref: "#/components/schemas/Resources"}
        metadata: {$ref: "#/components/schemas/Strings"}
        runtime: {type: string, examples: [qemu]}
        accelerator: {enum: [kvm, emulation]}
        node_id: {type: string}
        expires_at: &nullable_time {type: [string, "null"], format: date-time}
        created_at: *time
        updated_at: *time
    Operation:
      type: object
      required: [id, kind, state, target_type, target_id, terminal_error_code, terminal_error, result, created_at,
                 started_at, completed_at, updated_at]
      properties:
        id: {type: string}
        kind: {type: string, examples: [create_sandbox, delete_sandbox]}
        state: {enum: [queued, running, succeeded, failed, canceled, expired]}
        target_type: {const: sandbox}
        target_id: {type: string}
        terminal_error_code: {oneOf: [{$ref: "#/components/schemas/Code"}, {type: "null"}]}
        terminal_error: *nullable_text
        result:
          type: [object, "null"]
          properties:
            sandbox_id: {type: string}
            from_pool: {type: boolean, description: The sandbox got a VM that was already loaded.}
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
