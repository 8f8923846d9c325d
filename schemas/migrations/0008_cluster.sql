-- ---- Tenants ----

-- NULL is no limit.
ALTER TABLE organizations
    ADD COLUMN max_sandboxes    bigint,
    ADD COLUMN max_memory_mib   bigint,
    ADD COLUMN max_stored_bytes bigint,
    ADD COLUMN requests_per_s   bigint,
    ADD COLUMN position         bigint GENERATED ALWAYS AS IDENTITY;
ALTER TABLE projects ADD COLUMN position bigint GENERATED ALWAYS AS IDENTITY;
-- `role` is admin, member or read-only.
ALTER TABLE api_keys
    ADD COLUMN name       text NOT NULL DEFAULT '',
    ADD COLUMN expires_at timestamptz,
    ADD COLUMN position   bigint GENERATED ALWAYS AS IDENTITY;
CREATE INDEX ON api_keys (project_id);

-- An organization uses the sum of its rows. Each connection adds to a row of its own, so that none waits
-- for another, and the scheduler folds those into the row of `writer` 0.
CREATE TABLE usage_parts (
    organization_id text NOT NULL,
    writer          integer NOT NULL,
    sandboxes       bigint NOT NULL,
    memory_mib      bigint NOT NULL,
    stored_bytes    bigint NOT NULL,
    PRIMARY KEY (organization_id, writer)
);
CREATE VIEW usage AS
    SELECT o.id AS organization_id, u.* FROM organizations o, LATERAL (
        SELECT coalesce(sum(sandboxes), 0)::bigint AS sandboxes, coalesce(sum(memory_mib), 0)::bigint AS memory_mib,
            coalesce(sum(stored_bytes), 0)::bigint AS stored_bytes FROM usage_parts WHERE organization_id = o.id) u;

CREATE FUNCTION usage_add(organization text, count bigint, mib bigint, bytes bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF organization IS NOT NULL AND (count, mib, bytes) <> (0, 0, 0) THEN
        INSERT INTO usage_parts AS u VALUES (organization, pg_backend_pid(), count, mib, bytes)
        ON CONFLICT (organization_id, writer) DO UPDATE
        SET (sandboxes, memory_mib, stored_bytes) = (u.sandboxes + count, u.memory_mib + mib, u.stored_bytes + bytes);
    END IF;
END $$;
-- As triggers, they also count what a scheduler of the version before does.
CREATE FUNCTION usage_of_sandbox() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM usage_add(NEW.organization_id, (NEW.state <> 'deleted')::int - coalesce((OLD.state <> 'deleted')::int, 0),
        NEW.reserved::int * NEW.memory_mib - coalesce(OLD.reserved::int * OLD.memory_mib, 0), 0);
    RETURN NULL;
END $$;
CREATE FUNCTION usage_of_snapshot() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM usage_add(OLD.organization_id, 0, 0, coalesce(NEW.stored_bytes, 0) - OLD.stored_bytes);
    RETURN NULL;
END $$;
CREATE TRIGGER added AFTER INSERT ON sandboxes FOR EACH ROW EXECUTE FUNCTION usage_of_sandbox();
CREATE TRIGGER changed AFTER UPDATE ON sandboxes FOR EACH ROW
    WHEN (OLD.reserved <> NEW.reserved OR NEW.state = 'deleted') EXECUTE FUNCTION usage_of_sandbox();
CREATE TRIGGER changed AFTER UPDATE OF stored_bytes OR DELETE ON snapshots FOR EACH ROW EXECUTE FUNCTION usage_of_snapshot();
INSERT INTO usage_parts
    SELECT o.id, 0, s.*, (SELECT coalesce(sum(stored_bytes), 0) FROM snapshots WHERE organization_id = o.id)
    FROM organizations o, LATERAL (SELECT count(*), coalesce(sum(memory_mib) FILTER (WHERE reserved), 0)
        FROM sandboxes WHERE organization_id = o.id AND state <> 'deleted') s;

-- The edge writes a request's row before it acts, and `result` afterwards. The scheduler writes those of
-- commands that came straight from the bus.
CREATE TABLE mutations (
    position        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organization_id text NOT NULL,
    project_id      text NOT NULL,
    time            timestamptz NOT NULL DEFAULT now(),
    actor           text NOT NULL,
    request_id      text NOT NULL,
    action          text NOT NULL,
    sandbox_id      text,
    target_id       text,
    result          text
);
CREATE INDEX ON mutations (organization_id, position);
CREATE INDEX ON mutations (sandbox_id, position) WHERE sandbox_id IS NOT NULL;

-- For `voucher` of Command in bus.proto.
ALTER TABLE scheduler_key ADD COLUMN voucher_key bytea NOT NULL
    DEFAULT sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

-- ---- Nodes ----

ALTER TABLE nodes
    -- What the operator wants: open, cordoned, draining or removed.
    ADD COLUMN mode        text NOT NULL DEFAULT 'open',
    -- The last thing that kept a drain from moving a sandbox.
    ADD COLUMN obstacle    text NOT NULL DEFAULT '',
    -- Since when its heartbeats have come without a break.
    ADD COLUMN heard_since timestamptz NOT NULL DEFAULT now(),
    ADD COLUMN lost_at     timestamptz,
    ADD COLUMN position    bigint GENERATED ALWAYS AS IDENTITY;

ALTER TABLE sandboxes
    -- Set from the loss of its node until it has a VM again: the state that it is to have if it gets the old one
    -- back, and what its owner is told meanwhile.
    ADD COLUMN lost_state   text,
    ADD COLUMN lost_message text,
    -- When a drain may next try to move it.
    ADD COLUMN move_at      timestamptz,
    -- How many exec operations have started and not ended.
    ADD COLUMN execs        integer NOT NULL DEFAULT 0;
CREATE INDEX ON sandboxes (updated_at) WHERE state = 'deleted';

-- What a lost node may still have of a sandbox. It counts in that node's used_* columns. `phase` is left, pause,
-- save or evict. While the disk is being saved, its row in `snapshots` has the state 'salvaging'; and while the
-- sandbox has a lost_state, those that were only on the node have 'away'.
CREATE TABLE strays (
    sandbox_id      text NOT NULL REFERENCES sandboxes,
    node_id         text NOT NULL,
    organization_id text NOT NULL,
    generation      bigint NOT NULL,
    step            bigint NOT NULL,
    vcpu            integer NOT NULL,
    memory_mib      integer NOT NULL,
    disk_mib        integer NOT NULL,
    phase           text NOT NULL,
    snapshot_id     text,
    due_at          timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sandbox_id, node_id)
);
CREATE INDEX ON strays (node_id, due_at);

-- Sandboxes whose operation waits for room. Those of one `lane` ask the same of a node, and go in order.
-- The last five columns are of the snapshot that it is to start from, if any.
CREATE TABLE waiting (
    sandbox_id      text PRIMARY KEY,
    position        bigint GENERATED ALWAYS AS IDENTITY,
    organization_id text NOT NULL,
    lane            text NOT NULL,
    deadline        timestamptz NOT NULL,
    boot            boolean NOT NULL,
    snapshot_id     text,
    image_id        text,
    node_id         text,
    platform        text,
    manifest_sha256 bytea
);
CREATE INDEX ON waiting (lane, position);
CREATE INDEX ON waiting (deadline);
CREATE INDEX ON waiting (organization_id);

-- An ExecResult of bus.proto.
ALTER TABLE operations ADD COLUMN exec_result bytea;
CREATE INDEX ON operations (completed_at) WHERE completed_at IS NOT NULL;

GRANT SELECT, INSERT, UPDATE, DELETE ON usage_parts, strays, waiting TO berth_scheduler;
GRANT SELECT (position, time), INSERT, DELETE ON mutations TO berth_scheduler;
GRANT DELETE ON nodes, operations, sandboxes TO berth_scheduler;
GRANT SELECT (bound_to, name, env) ON bindings TO berth_scheduler;
GRANT SELECT ON usage TO berth_scheduler, berth_edge;
GRANT INSERT ON organizations, projects TO berth_edge;
GRANT UPDATE (max_sandboxes, max_memory_mib, max_stored_bytes, requests_per_s) ON organizations TO berth_edge;
GRANT SELECT, INSERT, UPDATE (sandbox_id, target_id, result) ON mutations TO berth_edge;
GRANT SELECT, UPDATE (mode, obstacle) ON nodes TO berth_edge;
GRANT SELECT (voucher_key) ON scheduler_key TO berth_edge;
GRANT SELECT (organization_id, node_id) ON strays TO berth_credential;
