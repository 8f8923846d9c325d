-- `e2b_json` of CreateSandbox in bus.proto. services/edge/e2b/settings.h has its fields.
ALTER TABLE sandboxes ADD COLUMN e2b text;

-- E2B's clients count a log in lines: how many have ended before this text, and with it.
ALTER TABLE build_logs
    ADD COLUMN lines_before bigint NOT NULL DEFAULT 0,
    ADD COLUMN lines_after  bigint NOT NULL DEFAULT 0,
    ADD COLUMN created_at   timestamptz NOT NULL DEFAULT now();

-- What a client asked for before it sent the recipe. `id` is that of the row in `builds`, once there is one.
CREATE TABLE e2b_builds (
    id         text PRIMARY KEY,
    project_id text NOT NULL REFERENCES projects,
    name       text NOT NULL,
    request    jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON e2b_builds (created_at);

-- The files of one COPY, as a tar. `id` is the secret in its URL. `state` is offered, receiving or complete.
CREATE TABLE e2b_uploads (
    id         text PRIMARY KEY,
    position   bigint GENERATED ALWAYS AS IDENTITY,
    project_id text NOT NULL REFERENCES projects,
    hash       text NOT NULL,
    state      text NOT NULL DEFAULT 'offered',
    size       bigint NOT NULL DEFAULT 0,
    expires_at timestamptz NOT NULL DEFAULT now() + interval '1 h'
);
CREATE INDEX ON e2b_uploads (project_id, hash);
CREATE INDEX ON e2b_uploads (expires_at);
CREATE TABLE e2b_upload_parts (
    upload_id text NOT NULL REFERENCES e2b_uploads ON DELETE CASCADE,
    number    integer NOT NULL,
    data      bytea NOT NULL,
    PRIMARY KEY (upload_id, number)
);
ALTER TABLE e2b_upload_parts ALTER data SET STORAGE EXTERNAL;

GRANT SELECT, INSERT, UPDATE, DELETE ON e2b_builds, e2b_uploads, e2b_upload_parts TO berth_edge;
