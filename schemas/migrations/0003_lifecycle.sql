-- The role berth_credential must exist before this runs.

ALTER TABLE nodes
    ADD COLUMN platform     text NOT NULL DEFAULT '',
    -- Until then the node is being emptied, and admits nothing.
    ADD COLUMN closed_until timestamptz NOT NULL DEFAULT '-infinity';

ALTER TABLE sandboxes
    -- Rises whenever its processes end or are replaced. It is part of their ids.
    ADD COLUMN epoch           bigint NOT NULL DEFAULT 0,
    -- The last work that a node was given, and its Assignment until the node has answered.
    ADD COLUMN step            bigint NOT NULL DEFAULT 0,
    ADD COLUMN assignment      bytea,
    -- Of the newest report.
    ADD COLUMN revision        bigint NOT NULL DEFAULT 0,
    -- Where the operation in progress leaves it on failure.
    ADD COLUMN previous_state  text,
    -- How many operations wait behind that one.
    ADD COLUMN queued          integer NOT NULL DEFAULT 0,
    -- A Policy of common.proto.
    ADD COLUMN policy          bytea,
    ADD COLUMN require_kvm     boolean NOT NULL DEFAULT false,
    ADD COLUMN expires_at      timestamptz,
    -- When to act on that, or to try again.
    ADD COLUMN expiry_due_at   timestamptz,
    -- The sandbox that it descends from, through any forks and snapshots; or itself.
    ADD COLUMN family_id       text,
    ADD COLUMN parent_id       text,
    ADD COLUMN source_id       text,
    ADD COLUMN base_id         text,
    -- Its newest durable snapshot, and the one that the operation in progress loads or makes. Their
    -- data stays even if they are deleted: the first's for as long as the sandbox would wake from it.
    ADD COLUMN anchor_id       text,
    ADD COLUMN working_id      text,
    -- Crashes in a row, each soon after the last.
    ADD COLUMN crashes         integer NOT NULL DEFAULT 0,
    ADD COLUMN crashed_at      timestamptz;
UPDATE sandboxes SET family_id = id;
CREATE INDEX ON sandboxes (expiry_due_at) WHERE expiry_due_at IS NOT NULL;
CREATE INDEX ON sandboxes (anchor_id) WHERE anchor_id IS NOT NULL;
CREATE INDEX ON sandboxes (working_id) WHERE working_id IS NOT NULL;

ALTER TABLE operations
    ADD COLUMN position    bigint GENERATED ALWAYS AS IDENTITY,
    ADD COLUMN cause       text NOT NULL DEFAULT 'request',
    -- Its Command of bus.proto, until it has ended.
    ADD COLUMN command     bytea,
    -- What it must remember between its steps.
    ADD COLUMN progress    jsonb,
    ADD COLUMN snapshot_id text,
    -- The fork that a create is part of.
    ADD COLUMN parent_id   text;
CREATE INDEX ON operations (parent_id) WHERE parent_id IS NOT NULL;

-- A row is written before any of its objects, and goes after the last of them. `state` is pending,
-- ready or deleted; only a ready one can be seen or loaded. A base snapshot has no project.
CREATE TABLE snapshots (
    id              text PRIMARY KEY,
    position        bigint GENERATED ALWAYS AS IDENTITY,
    state           text NOT NULL,
    origin          text NOT NULL,
    kind            text NOT NULL,
    -- Its data: its own id, that of a snapshot which it repeats, or a base's id on its node.
    image_id        text NOT NULL,
    organization_id text,
    project_id      text,
    sandbox_id      text,
    family_id       text,
    node_id         text,
    label           text,
    template        text,
    template_digest text,
    vcpu            integer,
    memory_mib      integer,
    disk_mib        integer,
    platform        text,
    -- As in its sandbox's row.
    sealed_env      bytea,
    -- Set once every object is confirmed, which makes it durable.
    manifest_sha256 bytea,
    stored_bytes    bigint NOT NULL DEFAULT 0,
    -- The snapshots whose objects it needs, itself included; during an upload, all that it may use.
    needs           text[] NOT NULL DEFAULT '{}',
    -- How often its objects are yet to be removed: twice unless its upload was seen to end, since a
    -- late writer may leave something behind the first time.
    sweeps          integer NOT NULL DEFAULT 0,
    collect_at      timestamptz NOT NULL DEFAULT now(),
    created_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON snapshots (project_id, position) WHERE state = 'ready';
CREATE INDEX ON snapshots (sandbox_id);
CREATE INDEX ON snapshots (family_id, position) WHERE state = 'ready' AND manifest_sha256 IS NOT NULL;
CREATE INDEX ON snapshots USING gin (needs) WITH (fastupdate = off);
CREATE INDEX ON snapshots (collect_at) WHERE state = 'deleted';
CREATE UNIQUE INDEX ON snapshots (image_id) WHERE origin = 'base' AND state <> 'deleted';

-- `payload` is an Event of bus.proto.
CREATE TABLE events (
    position   bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project_id text NOT NULL,
    sandbox_id text NOT NULL,
    payload    bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON events (project_id, position);
CREATE INDEX ON events (sandbox_id, position);

-- Positions are drawn in one order and committed in another. A writer holds its project's lock,
-- shared, from drawing to commit; a reader takes it for an instant, and then knows that nothing
-- below the newest position is still to come.
CREATE FUNCTION event_add(project text, sandbox text, event bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtextextended(project, 1));
    INSERT INTO events (project_id, sandbox_id, payload) VALUES (project, sandbox, event);
END $$;
CREATE FUNCTION event_horizon(project text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(project, 1));
    RETURN (SELECT coalesce(max(position), 0) FROM events WHERE project_id = project);
END $$;

-- `wrapped` is the byte 1, then the key encrypted under the master key, with the organization's and
-- the key's ids as associated data. Base snapshots have a key of their own, as org_shared.
CREATE TABLE data_keys (
    id              text PRIMARY KEY,
    organization_id text NOT NULL,
    wrapped         bytea NOT NULL,
    is_current      boolean NOT NULL DEFAULT true,
    created_at      timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX ON data_keys (organization_id) WHERE is_current;

GRANT SELECT, INSERT, UPDATE, DELETE ON snapshots, events TO berth_scheduler;
GRANT SELECT ON snapshots, events TO berth_edge;
GRANT SELECT, INSERT ON data_keys TO berth_credential;
GRANT SELECT (organization_id, node_id, reserved, state) ON sandboxes TO berth_credential;
