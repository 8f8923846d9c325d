-- The roles berth_scheduler and berth_edge must exist before this runs.

CREATE TABLE organizations (
    id         text PRIMARY KEY,
    name       text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE projects (
    id              text PRIMARY KEY,
    organization_id text NOT NULL REFERENCES organizations,
    name            text NOT NULL,
    created_at      timestamptz NOT NULL DEFAULT now(),
    UNIQUE (organization_id, name)
);

INSERT INTO organizations (id, name) VALUES ('org_default', 'default');
INSERT INTO projects (id, organization_id, name) VALUES ('prj_default', 'org_default', 'default');

-- A key has 160 random bits, so a plain SHA-256 cannot be searched.
CREATE TABLE api_keys (
    id         text PRIMARY KEY,
    project_id text NOT NULL REFERENCES projects,
    sha256     bytea NOT NULL UNIQUE,
    role       text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- `seed` is the id that every attempt gives its operation or process, so attempts that race or
-- follow a crash do the work once. `status` and `response` hold the first final answer.
CREATE TABLE idempotency_keys (
    project_id     text NOT NULL,
    key            bytea NOT NULL,
    request_sha256 bytea NOT NULL,
    seed           text NOT NULL,
    status         integer,
    response       bytea,
    -- Of a streamed body, which is known only once it has been read.
    upload_sha256  bytea,
    created_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (project_id, key)
);
CREATE INDEX ON idempotency_keys (created_at);

-- One row each, made by the first service to start. The edge signs tokens with its key;
-- environments are sealed to the scheduler's.
CREATE TABLE edge_key (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    secret bytea NOT NULL
);
CREATE TABLE scheduler_key (
    single      boolean PRIMARY KEY DEFAULT true CHECK (single),
    private_key bytea NOT NULL,
    public_key  bytea NOT NULL
);

-- A template without an organization is built in, and visible to all.
CREATE TABLE templates (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organization_id text REFERENCES organizations,
    name            text NOT NULL,
    UNIQUE NULLS NOT DISTINCT (name, organization_id)
);
CREATE TABLE template_releases (
    template_id bigint NOT NULL REFERENCES templates,
    digest      text NOT NULL,
    disk_mib    integer NOT NULL,
    created_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (template_id, digest)
);
CREATE TABLE template_tags (
    template_id bigint NOT NULL,
    tag         text NOT NULL,
    digest      text NOT NULL,
    PRIMARY KEY (template_id, tag),
    FOREIGN KEY (template_id, digest) REFERENCES template_releases
);

-- The used_* columns sum the node's sandboxes that hold a VM, and change in their transactions.
CREATE TABLE nodes (
    id             text PRIMARY KEY,
    memory_mib     bigint NOT NULL,
    capacity_mib   bigint NOT NULL,
    max_sandboxes  integer NOT NULL,
    used_mib       bigint NOT NULL DEFAULT 0 CHECK (used_mib >= 0),
    used_sandboxes integer NOT NULL DEFAULT 0 CHECK (used_sandboxes >= 0),
    vmm            text NOT NULL,
    kvm            boolean NOT NULL,
    public_key     bytea NOT NULL,
    pressure       text NOT NULL,
    seen_at        timestamptz NOT NULL
);

CREATE TABLE sandboxes (
    id              text PRIMARY KEY,
    position        bigint GENERATED ALWAYS AS IDENTITY,
    organization_id text NOT NULL,
    project_id      text NOT NULL REFERENCES projects,
    name            text,
    state           text NOT NULL,
    -- Counts the sandbox's events.
    version         bigint NOT NULL DEFAULT 0,
    generation      bigint NOT NULL,
    node_id         text NOT NULL,
    -- Whether it is counted in its node's used_* columns.
    reserved        boolean NOT NULL,
    -- The operation in progress.
    operation_id    text,
    template        text NOT NULL,
    template_digest text NOT NULL,
    vcpu            integer NOT NULL,
    memory_mib      integer NOT NULL,
    disk_mib        integer NOT NULL,
    metadata        jsonb NOT NULL,
    -- Sealed to the scheduler's key, with the sandbox's id as context.
    sealed_env      bytea,
    vmm             text NOT NULL,
    kvm             boolean NOT NULL,
    failure_code    text,
    failure_message text,
    created_at      timestamptz NOT NULL DEFAULT now(),
    updated_at      timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX ON sandboxes (project_id, name) WHERE state <> 'deleted' AND name IS NOT NULL;
CREATE INDEX ON sandboxes (project_id, position) WHERE state <> 'deleted';
CREATE INDEX ON sandboxes (project_id, position) WHERE state = 'deleted';
CREATE INDEX ON sandboxes (node_id) WHERE reserved;

CREATE TABLE operations (
    id            text PRIMARY KEY,
    project_id    text NOT NULL,
    sandbox_id    text NOT NULL,
    kind          text NOT NULL,
    state         text NOT NULL,
    request_id    text NOT NULL,
    error_code    text,
    error_message text,
    result        jsonb,
    created_at    timestamptz NOT NULL DEFAULT now(),
    started_at    timestamptz,
    completed_at  timestamptz,
    updated_at    timestamptz NOT NULL DEFAULT now(),
    -- When its node was last told.
    assigned_at   timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON operations (sandbox_id) WHERE completed_at IS NULL;

-- A refusal stands for every copy of that command, or a late copy could make a sandbox that its
-- sender was told it would not get. A new attempt has a new `accept_by`.
CREATE TABLE refusals (
    command_id text NOT NULL,
    accept_by  bigint NOT NULL,
    code       text NOT NULL,
    message    text NOT NULL,
    PRIMARY KEY (command_id, accept_by)
);

-- Messages that a committed transaction owes the bus. A row goes once JetStream has it.
CREATE TABLE outbox (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    subject text NOT NULL,
    payload bytea NOT NULL,
    sent_at timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION micros(t timestamptz) RETURNS bigint LANGUAGE sql STABLE
    RETURN (extract(epoch FROM t) * 1000000)::bigint;

GRANT SELECT ON organizations, projects TO berth_scheduler, berth_edge;
GRANT SELECT, INSERT, UPDATE ON templates, template_releases, template_tags, nodes, sandboxes, operations
    TO berth_scheduler;
GRANT SELECT, INSERT, UPDATE, DELETE ON outbox, refusals TO berth_scheduler;
GRANT SELECT, INSERT ON scheduler_key TO berth_scheduler;

GRANT SELECT, INSERT, UPDATE, DELETE ON api_keys, idempotency_keys TO berth_edge;
GRANT SELECT, INSERT ON edge_key TO berth_edge;
GRANT SELECT (public_key) ON scheduler_key TO berth_edge;
GRANT SELECT ON sandboxes, operations TO berth_edge;
