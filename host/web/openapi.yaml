openapi: 3.1.0
info:
  title: Creel
  version: "1"
  description: >-
    Upload files, submit a job and fetch its results. Times are milliseconds since the Unix epoch,
    and sizes are bytes. A standby manager answers 307 with the active one's URL. The paths under
    /ws/v1/cluster follow Hadoop's ResourceManager API and are not repeated here.
servers:
  - url: /api/v1
security:
  - token: []

paths:
  /uploads/{folder}/{path}:
    put:
      operationId: upload
      summary: Put a file in one of your folders, making the folder or replacing the file
      parameters:
        - $ref: "#/components/parameters/folder"
        - $ref: "#/components/parameters/path"
      requestBody:
        content: { application/octet-stream: {} }
      responses:
        "201": { description: It is stored. }
        default: { $ref: "#/components/responses/Refused" }
  /uploads/{folder}:
    delete:
      operationId: removeUploads
      summary: Remove a folder; jobs that were submitted from it are not affected
      parameters:
        - $ref: "#/components/parameters/folder"
      responses:
        "204": { description: It is gone. }
        default: { $ref: "#/components/responses/Refused" }
  /apps:
    post:
      operationId: submit
      summary: Start a job whose paths are relative to one of your folders
      parameters:
        - { name: folder, in: query, required: true, schema: { type: string } }
        - name: Idempotency-Key
          in: header
          description: >-
            Any text of yours. While the application is on record, a repeat of the request answers
            with its id and runs nothing. The same key with another folder or job is refused.
          schema: { type: string, minLength: 1, maxLength: 255 }
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Job" }
          application/toml:
            schema: { type: string, description: A job file. }
      responses:
        "201":
          description: It was admitted.
          content:
            application/json:
              schema: { type: object, required: [id], properties: { id: { type: string } } }
        default: { $ref: "#/components/responses/Refused" }
    get:
      operationId: listApps
      summary: List the applications that you may view, newest first
      parameters:
        - name: search
          in: query
          description: Words that must all be in the id, name, user or queue, in any letter case.
          schema: { type: string }
        - { name: state, in: query, schema: { $ref: "#/components/schemas/State" } }
        - { name: user, in: query, schema: { type: string } }
        - { name: queue, in: query, schema: { type: string } }
        - { name: before, in: query, description: The last id of the previous page., schema: { type: string } }
        - { name: limit, in: query, description: "At most 100,000 are listed.", schema: { type: integer, minimum: 0, default: 100 } }
      responses:
        "200":
          description: The applications.
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/App" } }
        default: { $ref: "#/components/responses/Refused" }
  /apps/{id}:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      operationId: getApp
      summary: Show an application, with why it waits and its attempts
      parameters:
        - name: wait
          in: query
          description: Hold the answer until it has ended, or for this long. At most 1h.
          schema: { type: string, examples: [10m] }
      responses:
        "200":
          description: The application. It has ended if `ending` is not null.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/App"
                required: [reasons, history]
                properties:
                  reasons: { type: array, items: { type: string } }
                  history: { type: array, items: { $ref: "#/components/schemas/Attempt" } }
        default: { $ref: "#/components/responses/Refused" }
    delete:
      operationId: removeApp
      summary: Remove an application that has ended, and its results
      responses:
        "204": { description: It is gone. }
        default: { $ref: "#/components/responses/Refused" }
  /apps/{id}/kill:
    post:
      operationId: kill
      summary: End an application, keeping its finished results
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "204": { description: It has ended. }
        default: { $ref: "#/components/responses/Refused" }
  /apps/{id}/tasks:
    get:
      operationId: listTasks
      summary: List every task in order, if there are at most 100,000
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: The tasks.
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/Task" } }
        default: { $ref: "#/components/responses/Refused" }
  /apps/{id}/results:
    get:
      operationId: listResults
      summary: Read finished tasks a page at a time, in the order in which they were recorded
      parameters:
        - $ref: "#/components/parameters/id"
        - { name: from, in: query, description: The last page's `next`., schema: { type: integer, minimum: 0 } }
      responses:
        "200":
          description: A page. If `more` is true, ask for the next at once.
          content:
            application/json:
              schema:
                type: object
                required: [tasks, next, more]
                properties:
                  tasks: { type: array, items: { $ref: "#/components/schemas/Task" } }
                  next: { type: integer }
                  more: { type: boolean }
        default: { $ref: "#/components/responses/Refused" }
  /apps/{id}/stdout:
    get:
      operationId: getStdout
      summary: Fetch standard output; an array's is each task's, whole, in the order of the items
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/partial"
      responses:
        "200": { description: The bytes., content: { application/octet-stream: {} } }
        default: { $ref: "#/components/responses/Refused" }
  /apps/{id}/log:
    get:
      operationId: getLog
      summary: Read standard output and standard error together
      parameters:
        - $ref: "#/components/parameters/id"
        - { name: task, in: query, description: Only the task with this index., schema: { type: integer } }
        - { name: step, in: query, description: That task's step in a workflow., schema: { type: string } }
        - { name: follow, in: query, description: Go on until it ends., schema: { type: boolean } }
      responses:
        "200": { description: The log., content: { text/plain: {} } }
        default: { $ref: "#/components/responses/Refused" }
  /apps/{id}/outputs:
    get:
      operationId: getOutputs
      summary: Fetch the output files of the tasks that succeeded
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/partial"
      responses:
        "200": { description: A tar archive., content: { application/x-tar: {} } }
        default: { $ref: "#/components/responses/Refused" }
  /apps/{id}/outputs/{path}:
    get:
      operationId: getOutput
      summary: Fetch one output file
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/path"
        - $ref: "#/components/parameters/partial"
      responses:
        "200": { description: The bytes., content: { application/octet-stream: {} } }
        default: { $ref: "#/components/responses/Refused" }

components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: From `creel token create`. }
  parameters:
    id: { name: id, in: path, required: true, schema: { type: string, examples: [app-5f3a9c01-12] } }
    folder: { name: folder, in: path, required: true, description: A name that you choose., schema: { type: string } }
    path: { name: path, in: path, required: true, description: It may hold slashes., schema: { type: string } }
    partial:
      name: partial
      in: query
      description: Take what there is so far. Without it, an application that has not ended is refused.
      schema: { type: boolean }
  responses:
    Refused:
      description: >-
        400 for a bad request, 401 with no valid token, 403 without the right, 404 for what does
        not exist or may not be seen, 429 past a limit, 503 while no manager is active or the blob
        store is away, and 507 when the cluster's disk is full.
      content:
        application/json:
          schema:
            type: object
            required: [RemoteException]
            properties:
              RemoteException:
                type: object
                required: [exception, message]
                properties:
                  exception: { type: string }
                  code:
                    enum: [invalid, denied, not-found, limit, unavailable, failed, machine-fault, store-away, store-full, null]
                  message: { type: string, description: "The cause, and often a line of `help:`." }
  schemas:
    State: { type: string, enum: [accepted, running, succeeded, failed, killed] }
    Words: { type: array, items: { type: string } }
    Job:
      type: object
      description: Any key of a job file but `stdout` and `stderr`. The commonest are listed.
      properties:
        program: { type: string }
        args: { $ref: "#/components/schemas/Words" }
        input: { $ref: "#/components/schemas/Words" }
        output: { $ref: "#/components/schemas/Words" }
        stdin: { type: string }
        env: { type: object, additionalProperties: { type: string } }
        array: { type: string, examples: [1-100] }
        each-line: { type: string }
        each-file: { type: string }
        cpu: { type: number }
        memory: { type: string, examples: [64MiB] }
        timeout: { type: string, examples: [10m] }
        retries: { type: integer }
        name: { type: string }
        queue: { type: string }
        steps: { type: object, additionalProperties: { $ref: "#/components/schemas/Job" } }
    App:
      type: object
      required: [id, name, user, queue, state, attempts, fuel, tasks, submitted, ending]
      properties:
        id: { type: string }
        name: { type: string }
        user: { type: string }
        queue: { type: string }
        kind: { type: string }
        priority: { type: integer }
        state: { $ref: "#/components/schemas/State" }
        attempts: { type: integer }
        fuel: { type: integer }
        tracking: { type: string, description: What its master says of itself. }
        journal: { type: integer, description: There are no more results once a page's `next` has reached this. }
        tasks:
          type: object
          required: [total, waiting, running, paused, succeeded, failed]
          additionalProperties: { type: integer }
        submitted: { type: integer }
        started: { type: [integer, "null"] }
        ending:
          type: [object, "null"]
          required: [exit_code, message, at, expires]
          properties:
            exit_code: { type: integer, description: What `creel run` would exit with. }
            message: { type: string }
            at: { type: integer }
            expires: { type: integer, description: When its results will be removed. }
    Attempt:
      type: object
      required: [number, node, started, ended, message]
      properties:
        number: { type: integer }
        node: { type: string }
        started: { type: integer }
        ended: { type: [integer, "null"] }
        message: { type: string }
    Task:
      type: object
      required: [index, item, state, attempts]
      properties:
        step: { type: string }
        index: { type: integer }
        item: { type: string }
        state: { type: string, enum: [waiting, running, paused, succeeded, failed] }
        attempts: { type: integer }
        exit_code: { type: [integer, "null"] }
        cause: { type: [string, "null"] }
        message: { type: [string, "null"] }
        node: { type: [string, "null"] }
        started: { type: [integer, "null"] }
        seconds: { type: [number, "null"] }
        fuel: { type: [integer, "null"] }
        peak_memory: { type: [integer, "null"] }
