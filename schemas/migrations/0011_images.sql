-- The images that a project has pulled. `name` is whole, as in docker.io/library/debian:12. The two
-- releases differ in their config alone: only the second has the image's ENTRYPOINT and CMD.
CREATE TABLE images (
    project_id      text NOT NULL REFERENCES projects,
    name            text NOT NULL,
    position        bigint GENERATED ALWAYS AS IDENTITY,
    -- What the registry's tag pointed at.
    image_digest    text NOT NULL,
    digest          text NOT NULL,
    starting_digest text NOT NULL,
    pulled_at       timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (project_id, name)
);
CREATE INDEX ON images (digest);
CREATE INDEX ON images (starting_digest);

-- Of a pulled image's release, until it gets a template's name: the one project that may use it.
ALTER TABLE releases ADD COLUMN project_id text;

-- Names that a template has had. They never stand for an image, since a program may still use them.
CREATE TABLE removed_tags (
    organization_id text NOT NULL REFERENCES organizations,
    name            text NOT NULL,
    tag             text NOT NULL,
    PRIMARY KEY (organization_id, name, tag)
);
INSERT INTO removed_tags
    SELECT DISTINCT organization_id, split_part(used, ':', 1), coalesce(nullif(split_part(used, ':', 2), ''), 'latest')
    FROM (SELECT organization_id, template AS used FROM sandboxes
          UNION SELECT organization_id, name FROM builds WHERE state = 'succeeded') names
    WHERE used !~ '@|^sha256:';

-- A build that is `shared` makes what a create has asked for by `name`, and all who ask meanwhile wait for it.
ALTER TABLE builds
    ADD COLUMN shared        boolean NOT NULL DEFAULT false,
    ADD COLUMN error_code    text,
    -- What a registry that refused it for its rate has asked for.
    ADD COLUMN retry_after_s bigint NOT NULL DEFAULT 0;
CREATE UNIQUE INDEX ON builds (project_id, name) WHERE shared AND state = 'running';

-- Sandboxes that wait for such a build. `request` is a CreateSandbox of bus.proto, with what is left to decide.
CREATE TABLE pull_waiters (
    sandbox_id text PRIMARY KEY,
    position   bigint GENERATED ALWAYS AS IDENTITY,
    build_id   text NOT NULL,
    request    bytea NOT NULL
);
ALTER TABLE operations ADD COLUMN pull_id text;

GRANT SELECT, INSERT, UPDATE, DELETE ON images, removed_tags, pull_waiters TO berth_scheduler;
GRANT SELECT ON builds TO berth_scheduler;
GRANT SELECT ON images, removed_tags TO berth_edge;
