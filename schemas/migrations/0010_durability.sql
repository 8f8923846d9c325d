-- ---- Sandboxes ----

ALTER TABLE sandboxes
    -- Of one that has failed and whose disk is only on its node: when to try to store that.
    ADD COLUMN store_at       timestamptz,
    -- How many forks of it wait for room, beside its other operations.
    ADD COLUMN forks          integer NOT NULL DEFAULT 0,
    -- Its policy's ttl_scope is `run`, so its ttl stands still while Berth is down.
    ADD COLUMN ttl_is_run     boolean NOT NULL DEFAULT false,
    -- It is deleted at `lease_until`, which a renewal sets this far ahead. That is NULL while it is being created.
    ADD COLUMN lease_ms       bigint NOT NULL DEFAULT 0,
    ADD COLUMN lease_until    timestamptz,
    -- A repair of it has failed. Until then the repairs pass it over.
    ADD COLUMN troubled_until timestamptz;
CREATE INDEX ON sandboxes (store_at) WHERE store_at IS NOT NULL;
CREATE INDEX ON sandboxes (lease_until) WHERE lease_until IS NOT NULL AND state <> 'deleted';

UPDATE sandboxes SET store_at = now() WHERE state = 'failed' AND failure_code = 'vm_crashed';
-- Every stored Policy ends in two fields of two bytes or more: durable_interval_ms, with the tag 0x48, and ttl_scope.
UPDATE sandboxes SET ttl_is_run = true WHERE state <> 'deleted' AND substring(policy FROM length(policy) - 1) = '\x5002';
-- An interval of never, which was the default, becomes the node's default.
UPDATE sandboxes SET policy = overlay(policy PLACING '' FROM length(policy) - 3 FOR 2)
    WHERE state <> 'deleted' AND substring(policy FROM length(policy) - 3 FOR 3) = '\x480150';

-- That of its sandboxes which set none; -1 is never.
ALTER TABLE nodes ADD COLUMN durable_interval_ms bigint NOT NULL DEFAULT -1;

-- One row: when a scheduler last had the database and the bus.
CREATE TABLE uptime (
    single   boolean PRIMARY KEY DEFAULT true CHECK (single),
    alive_at timestamptz NOT NULL
);
INSERT INTO uptime (alive_at) VALUES (now());

-- A fork, from its start until it has ended and none of its children is being created. A node holds its image for
-- so long, unless the children start from the store.
CREATE TABLE forks (
    operation_id text PRIMARY KEY,
    node_id      text,
    image_id     text,
    due_at       timestamptz NOT NULL DEFAULT now() + interval '3 s'
);

-- ---- Snapshots ----

ALTER TABLE snapshots
    -- The base snapshot that its memory descends from, by the id that this has on its node.
    ADD COLUMN base_id  text,
    -- Of one whose upload was not seen to end: when its objects were first removed.
    ADD COLUMN swept_at timestamptz;

-- ---- Checks of the store ----

-- One row, for the last check. The edge starts it and lists its items; the scheduler does the rest.
CREATE TABLE store_check (
    single       boolean PRIMARY KEY DEFAULT true CHECK (single),
    started_at   timestamptz,
    completed_at timestamptz,
    -- Why it could not go on.
    failure      text
);
INSERT INTO store_check DEFAULT VALUES;

-- `id` is a snapshot's, or a built-in template's digest. `result` is whole, damaged, unchecked or gone.
CREATE TABLE store_check_items (
    id              text PRIMARY KEY,
    position        bigint NOT NULL,
    organization_id text,
    node_id         text,
    asked_at        timestamptz,
    result          text,
    problem         text
);
CREATE INDEX ON store_check_items (position) WHERE result IS NULL;
CREATE INDEX ON store_check_items (node_id) WHERE result IS NULL AND node_id IS NOT NULL;

-- One that is in progress goes on. A base snapshot is checked with the snapshots that need it.
CREATE FUNCTION store_check_start() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE store_check SET started_at = now(), completed_at = NULL, failure = NULL
        WHERE started_at IS NULL OR completed_at IS NOT NULL;
    IF FOUND THEN
        DELETE FROM store_check_items;
        INSERT INTO store_check_items (id, position, organization_id)
            SELECT digest, 0, NULL FROM template_releases r JOIN templates t ON t.id = r.template_id
                WHERE t.organization_id IS NULL
            UNION SELECT id, position, organization_id FROM snapshots k WHERE manifest_sha256 IS NOT NULL
                AND EXISTS (SELECT FROM snapshots WHERE needs @> ARRAY[k.image_id]);
    END IF;
END $$;

GRANT SELECT, UPDATE ON uptime, store_check, store_check_items TO berth_scheduler;
GRANT SELECT, INSERT, UPDATE, DELETE ON forks TO berth_scheduler;
GRANT UPDATE (lease_until) ON sandboxes TO berth_edge;
GRANT SELECT, UPDATE ON store_check TO berth_edge;
GRANT SELECT, INSERT, DELETE ON store_check_items TO berth_edge;
GRANT SELECT (organization_id, node_id, result) ON store_check_items TO berth_credential;
