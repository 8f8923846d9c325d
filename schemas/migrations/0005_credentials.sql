ALTER TABLE sandboxes
    -- Names. The view below says what each stands for.
    ADD COLUMN credentials    text[] NOT NULL DEFAULT '{}',
    -- It has been paused because its organization's key is refused, and wakes when that ends.
    ADD COLUMN frozen_for_key boolean NOT NULL DEFAULT false;
CREATE INDEX ON sandboxes (id) WHERE frozen_for_key;

-- `key` is "PROVIDER:KEY". An organization without a row has its data keys under the master key.
CREATE TABLE organization_keys (
    organization_id text PRIMARY KEY REFERENCES organizations,
    key             text NOT NULL,
    revoked         boolean NOT NULL DEFAULT false,
    -- Why the last check failed.
    problem         text,
    checked_at      timestamptz NOT NULL DEFAULT now(),
    updated_at      timestamptz NOT NULL DEFAULT now()
);

-- The key that `wrapped` is under, in the provider's own format; NULL for the master key.
ALTER TABLE data_keys ADD COLUMN wrapper text;

-- One value in a vault. It never changes, and goes once no credential refers to it. For the built-in
-- vault, `wrapped` is the byte 1 and the value under a data key, with the two ids as associated data.
CREATE TABLE secrets (
    id              text PRIMARY KEY,
    organization_id text NOT NULL,
    vault           text NOT NULL,
    key_id          text REFERENCES data_keys,
    wrapped         bytea,
    collect_at      timestamptz NOT NULL
);
CREATE INDEX ON secrets (collect_at);

-- The scope is the sandbox, or without one the project, or without that the organization.
CREATE TABLE credentials (
    id              text PRIMARY KEY,
    position        bigint GENERATED ALWAYS AS IDENTITY,
    organization_id text NOT NULL,
    project_id      text,
    sandbox_id      text,
    name            text NOT NULL,
    -- A Usage of credential.proto, and its `env`.
    usage           bytea NOT NULL,
    env             text,
    secret_id       text NOT NULL REFERENCES secrets,
    version         bigint NOT NULL DEFAULT 1,
    -- Of its rate limit, in microseconds and requests.
    window_start    bigint NOT NULL DEFAULT 0,
    window_used     bigint NOT NULL DEFAULT 0,
    created_at      timestamptz NOT NULL DEFAULT now(),
    updated_at      timestamptz NOT NULL DEFAULT now(),
    UNIQUE NULLS NOT DISTINCT (organization_id, name, project_id, sandbox_id)
);
CREATE INDEX ON credentials (secret_id);
CREATE INDEX ON credentials (sandbox_id) WHERE sandbox_id IS NOT NULL;

-- For each name of each sandbox, the narrowest credential.
CREATE VIEW bindings AS
    SELECT s.id AS bound_to, c.* FROM sandboxes s, unnest(s.credentials) AS wanted, LATERAL (
        SELECT * FROM credentials WHERE organization_id = s.organization_id AND name = wanted
            AND coalesce(project_id, s.project_id) = s.project_id AND (sandbox_id IS NULL OR sandbox_id = s.id)
        ORDER BY sandbox_id NULLS LAST, project_id NULLS LAST LIMIT 1) c;

-- A row without a project concerns the whole organization.
CREATE TABLE audit (
    position        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organization_id text NOT NULL,
    project_id      text,
    time            timestamptz NOT NULL DEFAULT now(),
    actor           text NOT NULL,
    action          text NOT NULL,
    credential_id   text,
    name            text,
    sandbox_id      text,
    host            text,
    -- Why it was refused; NULL if it was not.
    refusal         text
);
CREATE INDEX ON audit (organization_id, position);

-- All that the scheduler may do to credentials: give a fork's child its parent's names. Those that stand
-- for the parent's own are copied, or else left out, so that none comes to stand for a wider one.
CREATE FUNCTION credentials_inherit(parent text, child text, copy boolean, fork text) RETURNS void
LANGUAGE sql SECURITY DEFINER BEGIN ATOMIC
    WITH copies AS (
        INSERT INTO credentials (id, organization_id, project_id, sandbox_id, name, usage, env, secret_id)
        SELECT 'cred_' || left(md5(child || id), 20), organization_id, project_id, child, name, usage, env, secret_id
        FROM bindings WHERE copy AND bound_to = parent AND sandbox_id IS NOT NULL RETURNING *),
    noted AS (
        INSERT INTO audit (organization_id, project_id, actor, action, credential_id, name, sandbox_id)
        SELECT organization_id, project_id, fork, 'copy', id, name, sandbox_id FROM copies)
    UPDATE sandboxes SET credentials = ARRAY(
        SELECT kept FROM sandboxes p, unnest(p.credentials) AS kept WHERE p.id = parent
            AND (copy OR NOT EXISTS (SELECT FROM credentials WHERE sandbox_id = parent AND name = kept)))
    WHERE id = child;
END;
REVOKE EXECUTE ON FUNCTION credentials_inherit FROM PUBLIC;
GRANT EXECUTE ON FUNCTION credentials_inherit TO berth_scheduler;

GRANT SELECT, INSERT, UPDATE, DELETE ON credentials, secrets, organization_keys TO berth_credential;
GRANT SELECT, INSERT, DELETE ON audit TO berth_credential;
GRANT UPDATE (wrapped, wrapper) ON data_keys TO berth_credential;
GRANT SELECT (project_id, credentials) ON sandboxes TO berth_credential;
GRANT SELECT ON bindings TO berth_credential;
GRANT SELECT ON credentials, bindings, audit, organization_keys TO berth_edge;
GRANT SELECT ON organization_keys TO berth_scheduler;
