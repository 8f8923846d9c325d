-- An organization's releases, named or not. `content` is a Release of template.proto. Its disk is a
-- row of `snapshots` with the origin 'template' and no project, which is a difference from another
-- template's disk: `depth` counts those steps.
CREATE TABLE releases (
    digest          text PRIMARY KEY,
    organization_id text NOT NULL REFERENCES organizations,
    snapshot_id     text NOT NULL,
    content         bytea NOT NULL,
    depth           integer NOT NULL,
    -- When to see whether anything still needs it; NULL while it has a name.
    check_at        timestamptz,
    created_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON releases (check_at) WHERE check_at IS NOT NULL;
CREATE INDEX ON template_releases (digest);
CREATE INDEX ON sandboxes (template_digest) WHERE state <> 'deleted';
CREATE INDEX ON snapshots (template_digest) WHERE state <> 'deleted';
CREATE INDEX ON snapshots (project_id, label) WHERE origin = 'build' AND state = 'ready';
CREATE INDEX ON snapshots (created_at) WHERE origin = 'build' AND state = 'ready';

-- See CreateSandbox in bus.proto.
ALTER TABLE sandboxes ADD COLUMN bare boolean NOT NULL DEFAULT false;

-- One of `template` and `snapshot_id` is empty. Zero in a size is its default.
CREATE TABLE warm_pools (
    position        bigint GENERATED ALWAYS AS IDENTITY,
    organization_id text NOT NULL,
    project_id      text NOT NULL REFERENCES projects,
    template        text NOT NULL,
    snapshot_id     text NOT NULL,
    vcpu            integer NOT NULL,
    memory_mib      integer NOT NULL,
    disk_mib        integer NOT NULL,
    size            integer NOT NULL,
    -- What its VMs are called in `nodes.warm`. It changes when the template's tag moves.
    stock           text NOT NULL DEFAULT '',
    PRIMARY KEY (project_id, template, snapshot_id, vcpu, memory_mib, disk_mib)
);

-- From the node's last heartbeat.
ALTER TABLE nodes
    ADD COLUMN warm      text[] NOT NULL DEFAULT '{}',
    ADD COLUMN templates text[] NOT NULL DEFAULT '{}';

-- The edge's. `state` is running, succeeded, failed or canceled.
CREATE TABLE builds (
    id              text PRIMARY KEY,
    position        bigint GENERATED ALWAYS AS IDENTITY,
    organization_id text NOT NULL,
    project_id      text NOT NULL REFERENCES projects,
    name            text NOT NULL,
    state           text NOT NULL DEFAULT 'running',
    step            text NOT NULL DEFAULT '',
    digest          text,
    error_message   text,
    cancel          boolean NOT NULL DEFAULT false,
    -- While it runs: when its edge counts as gone. After that: when to look again for sandboxes that it left.
    due_at          timestamptz,
    created_at      timestamptz NOT NULL DEFAULT now(),
    completed_at    timestamptz
);
CREATE INDEX ON builds (project_id, position);
CREATE INDEX ON builds (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ON builds (completed_at);

-- `position` is the offset just past the text.
CREATE TABLE build_logs (
    build_id text NOT NULL REFERENCES builds ON DELETE CASCADE,
    position bigint NOT NULL,
    text     bytea NOT NULL,
    PRIMARY KEY (build_id, position)
);

GRANT SELECT, INSERT, UPDATE, DELETE ON releases, warm_pools TO berth_scheduler;
GRANT DELETE ON templates, template_releases, template_tags TO berth_scheduler;
GRANT SELECT ON templates, template_releases, template_tags, releases, warm_pools TO berth_edge;
GRANT SELECT (warm, seen_at) ON nodes TO berth_edge;
GRANT SELECT, INSERT, UPDATE, DELETE ON builds, build_logs TO berth_edge;
GRANT SELECT (organization_id) ON warm_pools TO berth_credential;
