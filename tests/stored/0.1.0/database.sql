


SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

DROP DATABASE berth;

CREATE DATABASE berth WITH TEMPLATE = template0 ENCODING = 'UTF8' LOCALE_PROVIDER = libc LOCALE = 'C';


ALTER DATABASE berth OWNER TO berth_owner;

\connect berth

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;


CREATE TABLE public.audit (
    "position" bigint NOT NULL,
    organization_id text NOT NULL,
    project_id text,
    "time" timestamp with time zone DEFAULT now() NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    credential_id text,
    name text,
    sandbox_id text,
    host text,
    refusal text
);


ALTER TABLE public.audit OWNER TO berth_owner;


CREATE TABLE public.credentials (
    id text NOT NULL,
    "position" bigint NOT NULL,
    organization_id text NOT NULL,
    project_id text,
    sandbox_id text,
    name text NOT NULL,
    usage bytea NOT NULL,
    env text,
    secret_id text NOT NULL,
    version bigint DEFAULT 1 NOT NULL,
    window_start bigint DEFAULT 0 NOT NULL,
    window_used bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.credentials OWNER TO berth_owner;


CREATE TABLE public.sandboxes (
    id text NOT NULL,
    "position" bigint NOT NULL,
    organization_id text NOT NULL,
    project_id text NOT NULL,
    name text,
    state text NOT NULL,
    version bigint DEFAULT 0 NOT NULL,
    generation bigint NOT NULL,
    node_id text NOT NULL,
    reserved boolean NOT NULL,
    operation_id text,
    template text NOT NULL,
    template_digest text NOT NULL,
    vcpu integer NOT NULL,
    memory_mib integer NOT NULL,
    disk_mib integer NOT NULL,
    metadata jsonb NOT NULL,
    sealed_env bytea,
    vmm text NOT NULL,
    kvm boolean NOT NULL,
    failure_code text,
    failure_message text,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    step bigint DEFAULT 0 NOT NULL,
    assignment bytea,
    revision bigint DEFAULT 0 NOT NULL,
    previous_state text,
    queued integer DEFAULT 0 NOT NULL,
    policy bytea,
    require_kvm boolean DEFAULT false NOT NULL,
    expires_at timestamp with time zone,
    expiry_due_at timestamp with time zone,
    family_id text,
    parent_id text,
    source_id text,
    base_id text,
    anchor_id text,
    working_id text,
    crashes integer DEFAULT 0 NOT NULL,
    crashed_at timestamp with time zone,
    network_policy bytea,
    credentials text[] DEFAULT '{}'::text[] NOT NULL,
    frozen_for_key boolean DEFAULT false NOT NULL,
    bare boolean DEFAULT false NOT NULL,
    e2b text,
    lost_state text,
    lost_message text,
    move_at timestamp with time zone,
    execs integer DEFAULT 0 NOT NULL
);


ALTER TABLE public.sandboxes OWNER TO berth_owner;


CREATE VIEW public.bindings AS
 SELECT s.id AS bound_to,
    c.id,
    c."position",
    c.organization_id,
    c.project_id,
    c.sandbox_id,
    c.name,
    c.usage,
    c.env,
    c.secret_id,
    c.version,
    c.window_start,
    c.window_used,
    c.created_at,
    c.updated_at
   FROM public.sandboxes s,
    LATERAL unnest(s.credentials) wanted(wanted),
    LATERAL ( SELECT credentials.id,
            credentials."position",
            credentials.organization_id,
            credentials.project_id,
            credentials.sandbox_id,
            credentials.name,
            credentials.usage,
            credentials.env,
            credentials.secret_id,
            credentials.version,
            credentials.window_start,
            credentials.window_used,
            credentials.created_at,
            credentials.updated_at
           FROM public.credentials
          WHERE ((credentials.organization_id = s.organization_id) AND (credentials.name = wanted.wanted) AND (COALESCE(credentials.project_id, s.project_id) = s.project_id) AND ((credentials.sandbox_id IS NULL) OR (credentials.sandbox_id = s.id)))
          ORDER BY credentials.sandbox_id, credentials.project_id
         LIMIT 1) c;


ALTER TABLE public.bindings OWNER TO berth_owner;


CREATE FUNCTION public.credentials_inherit(parent text, child text, copy boolean, fork text) RETURNS void
    LANGUAGE sql SECURITY DEFINER
    BEGIN ATOMIC
 WITH copies AS (
          INSERT INTO public.credentials (id, organization_id, project_id, sandbox_id, name, usage, env, secret_id)  SELECT ('cred_'::text || "left"(md5((credentials_inherit.child || bindings.id)), 20)),
                     bindings.organization_id,
                     bindings.project_id,
                     credentials_inherit.child AS child,
                     bindings.name,
                     bindings.usage,
                     bindings.env,
                     bindings.secret_id
                    FROM public.bindings
                   WHERE (credentials_inherit.copy AND (bindings.bound_to = credentials_inherit.parent) AND (bindings.sandbox_id IS NOT NULL))
           RETURNING credentials.id,
             credentials."position",
             credentials.organization_id,
             credentials.project_id,
             credentials.sandbox_id,
             credentials.name,
             credentials.usage,
             credentials.env,
             credentials.secret_id,
             credentials.version,
             credentials.window_start,
             credentials.window_used,
             credentials.created_at,
             credentials.updated_at
         ), noted AS (
          INSERT INTO public.audit (organization_id, project_id, actor, action, credential_id, name, sandbox_id)  SELECT copies.organization_id,
                     copies.project_id,
                     credentials_inherit.fork AS fork,
                     'copy',
                     copies.id,
                     copies.name,
                     copies.sandbox_id
                    FROM copies
         )
  UPDATE public.sandboxes SET credentials = ARRAY( SELECT kept.kept
            FROM public.sandboxes p,
             LATERAL unnest(p.credentials) kept(kept)
           WHERE ((p.id = credentials_inherit.parent) AND (credentials_inherit.copy OR (NOT (EXISTS ( SELECT
                    FROM public.credentials
                   WHERE ((credentials.sandbox_id = credentials_inherit.parent) AND (credentials.name = kept.kept))))))))
   WHERE (sandboxes.id = credentials_inherit.child);
END;


ALTER FUNCTION public.credentials_inherit(parent text, child text, copy boolean, fork text) OWNER TO berth_owner;


CREATE FUNCTION public.event_add(project text, sandbox text, event bytea) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtextextended(project, 1));
    INSERT INTO events (project_id, sandbox_id, payload) VALUES (project, sandbox, event);
END $$;


ALTER FUNCTION public.event_add(project text, sandbox text, event bytea) OWNER TO berth_owner;


CREATE FUNCTION public.event_horizon(project text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(project, 1));
    RETURN (SELECT coalesce(max(position), 0) FROM events WHERE project_id = project);
END $$;


ALTER FUNCTION public.event_horizon(project text) OWNER TO berth_owner;


CREATE FUNCTION public.micros(t timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE
    RETURN ((EXTRACT(epoch FROM t) * (1000000)::numeric))::bigint;


ALTER FUNCTION public.micros(t timestamp with time zone) OWNER TO berth_owner;


CREATE FUNCTION public.usage_add(organization text, count bigint, mib bigint, bytes bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF organization IS NOT NULL AND (count, mib, bytes) <> (0, 0, 0) THEN
        INSERT INTO usage_parts AS u VALUES (organization, pg_backend_pid(), count, mib, bytes)
        ON CONFLICT (organization_id, writer) DO UPDATE
        SET (sandboxes, memory_mib, stored_bytes) = (u.sandboxes + count, u.memory_mib + mib, u.stored_bytes + bytes);
    END IF;
END $$;


ALTER FUNCTION public.usage_add(organization text, count bigint, mib bigint, bytes bigint) OWNER TO berth_owner;


CREATE FUNCTION public.usage_of_sandbox() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM usage_add(NEW.organization_id, (NEW.state <> 'deleted')::int - coalesce((OLD.state <> 'deleted')::int, 0),
        NEW.reserved::int * NEW.memory_mib - coalesce(OLD.reserved::int * OLD.memory_mib, 0), 0);
    RETURN NULL;
END $$;


ALTER FUNCTION public.usage_of_sandbox() OWNER TO berth_owner;


CREATE FUNCTION public.usage_of_snapshot() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM usage_add(OLD.organization_id, 0, 0, coalesce(NEW.stored_bytes, 0) - OLD.stored_bytes);
    RETURN NULL;
END $$;


ALTER FUNCTION public.usage_of_snapshot() OWNER TO berth_owner;


CREATE TABLE public.api_keys (
    id text NOT NULL,
    project_id text NOT NULL,
    sha256 bytea NOT NULL,
    role text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    revoked_at timestamp with time zone,
    name text DEFAULT ''::text NOT NULL,
    expires_at timestamp with time zone,
    "position" bigint NOT NULL
);


ALTER TABLE public.api_keys OWNER TO berth_owner;


ALTER TABLE public.api_keys ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.api_keys_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



ALTER TABLE public.audit ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.audit_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.authority (
    only_row boolean DEFAULT true NOT NULL,
    certificate bytea NOT NULL,
    wrapped_key bytea NOT NULL,
    CONSTRAINT authority_only_row_check CHECK (only_row)
);


ALTER TABLE public.authority OWNER TO berth_owner;


CREATE TABLE public.build_logs (
    build_id text NOT NULL,
    "position" bigint NOT NULL,
    text bytea NOT NULL,
    lines_before bigint DEFAULT 0 NOT NULL,
    lines_after bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.build_logs OWNER TO berth_owner;


CREATE TABLE public.builds (
    id text NOT NULL,
    "position" bigint NOT NULL,
    organization_id text NOT NULL,
    project_id text NOT NULL,
    name text NOT NULL,
    state text DEFAULT 'running'::text NOT NULL,
    step text DEFAULT ''::text NOT NULL,
    digest text,
    error_message text,
    cancel boolean DEFAULT false NOT NULL,
    due_at timestamp with time zone,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    completed_at timestamp with time zone
);


ALTER TABLE public.builds OWNER TO berth_owner;


ALTER TABLE public.builds ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.builds_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



ALTER TABLE public.credentials ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.credentials_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.data_keys (
    id text NOT NULL,
    organization_id text NOT NULL,
    wrapped bytea NOT NULL,
    is_current boolean DEFAULT true NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    wrapper text
);


ALTER TABLE public.data_keys OWNER TO berth_owner;


CREATE TABLE public.e2b_builds (
    id text NOT NULL,
    project_id text NOT NULL,
    name text NOT NULL,
    request jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.e2b_builds OWNER TO berth_owner;


CREATE TABLE public.e2b_upload_parts (
    upload_id text NOT NULL,
    number integer NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE ONLY public.e2b_upload_parts ALTER COLUMN data SET STORAGE EXTERNAL;


ALTER TABLE public.e2b_upload_parts OWNER TO berth_owner;


CREATE TABLE public.e2b_uploads (
    id text NOT NULL,
    "position" bigint NOT NULL,
    project_id text NOT NULL,
    hash text NOT NULL,
    state text DEFAULT 'offered'::text NOT NULL,
    size bigint DEFAULT 0 NOT NULL,
    expires_at timestamp with time zone DEFAULT (now() + '01:00:00'::interval) NOT NULL
);


ALTER TABLE public.e2b_uploads OWNER TO berth_owner;


ALTER TABLE public.e2b_uploads ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.e2b_uploads_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.edge_key (
    single boolean DEFAULT true NOT NULL,
    secret bytea NOT NULL,
    CONSTRAINT edge_key_single_check CHECK (single)
);


ALTER TABLE public.edge_key OWNER TO berth_owner;


CREATE TABLE public.egress_log (
    sandbox_id text NOT NULL,
    "position" bigint NOT NULL,
    host text NOT NULL,
    port integer NOT NULL,
    allowed boolean NOT NULL,
    reason text NOT NULL
);


ALTER TABLE public.egress_log OWNER TO berth_owner;


CREATE TABLE public.events (
    "position" bigint NOT NULL,
    project_id text NOT NULL,
    sandbox_id text NOT NULL,
    payload bytea NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.events OWNER TO berth_owner;


ALTER TABLE public.events ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.events_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.idempotency_keys (
    project_id text NOT NULL,
    key bytea NOT NULL,
    request_sha256 bytea NOT NULL,
    seed text NOT NULL,
    status integer,
    response bytea,
    upload_sha256 bytea,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.idempotency_keys OWNER TO berth_owner;


CREATE TABLE public.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.migrations OWNER TO berth_owner;


CREATE TABLE public.mutations (
    "position" bigint NOT NULL,
    organization_id text NOT NULL,
    project_id text NOT NULL,
    "time" timestamp with time zone DEFAULT now() NOT NULL,
    actor text NOT NULL,
    request_id text NOT NULL,
    action text NOT NULL,
    sandbox_id text,
    target_id text,
    result text
);


ALTER TABLE public.mutations OWNER TO berth_owner;


ALTER TABLE public.mutations ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.mutations_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.nodes (
    id text NOT NULL,
    memory_mib bigint NOT NULL,
    capacity_mib bigint NOT NULL,
    max_sandboxes integer NOT NULL,
    used_mib bigint DEFAULT 0 NOT NULL,
    used_sandboxes integer DEFAULT 0 NOT NULL,
    vmm text NOT NULL,
    kvm boolean NOT NULL,
    public_key bytea NOT NULL,
    pressure text NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    platform text DEFAULT ''::text NOT NULL,
    closed_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    warm text[] DEFAULT '{}'::text[] NOT NULL,
    templates text[] DEFAULT '{}'::text[] NOT NULL,
    mode text DEFAULT 'open'::text NOT NULL,
    obstacle text DEFAULT ''::text NOT NULL,
    heard_since timestamp with time zone DEFAULT now() NOT NULL,
    lost_at timestamp with time zone,
    "position" bigint NOT NULL,
    CONSTRAINT nodes_used_mib_check CHECK ((used_mib >= 0)),
    CONSTRAINT nodes_used_sandboxes_check CHECK ((used_sandboxes >= 0))
);


ALTER TABLE public.nodes OWNER TO berth_owner;


ALTER TABLE public.nodes ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.nodes_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.open_ports (
    sandbox_id text NOT NULL,
    port integer NOT NULL
);


ALTER TABLE public.open_ports OWNER TO berth_owner;


CREATE TABLE public.operations (
    id text NOT NULL,
    project_id text NOT NULL,
    sandbox_id text NOT NULL,
    kind text NOT NULL,
    state text NOT NULL,
    request_id text NOT NULL,
    error_code text,
    error_message text,
    result jsonb,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    started_at timestamp with time zone,
    completed_at timestamp with time zone,
    updated_at timestamp with time zone DEFAULT now() NOT NULL,
    assigned_at timestamp with time zone DEFAULT now() NOT NULL,
    "position" bigint NOT NULL,
    cause text DEFAULT 'request'::text NOT NULL,
    command bytea,
    progress jsonb,
    snapshot_id text,
    parent_id text,
    exec_result bytea
);


ALTER TABLE public.operations OWNER TO berth_owner;


ALTER TABLE public.operations ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.operations_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.organization_keys (
    organization_id text NOT NULL,
    key text NOT NULL,
    revoked boolean DEFAULT false NOT NULL,
    problem text,
    checked_at timestamp with time zone DEFAULT now() NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.organization_keys OWNER TO berth_owner;


CREATE TABLE public.organizations (
    id text NOT NULL,
    name text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    max_sandboxes bigint,
    max_memory_mib bigint,
    max_stored_bytes bigint,
    requests_per_s bigint,
    "position" bigint NOT NULL
);


ALTER TABLE public.organizations OWNER TO berth_owner;


ALTER TABLE public.organizations ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.organizations_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.outbox (
    id bigint NOT NULL,
    subject text NOT NULL,
    payload bytea NOT NULL,
    sent_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.outbox OWNER TO berth_owner;


ALTER TABLE public.outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.projects (
    id text NOT NULL,
    organization_id text NOT NULL,
    name text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    "position" bigint NOT NULL
);


ALTER TABLE public.projects OWNER TO berth_owner;


ALTER TABLE public.projects ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.projects_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.refusals (
    command_id text NOT NULL,
    accept_by bigint NOT NULL,
    code text NOT NULL,
    message text NOT NULL
);


ALTER TABLE public.refusals OWNER TO berth_owner;


CREATE TABLE public.releases (
    digest text NOT NULL,
    organization_id text NOT NULL,
    snapshot_id text NOT NULL,
    content bytea NOT NULL,
    depth integer NOT NULL,
    check_at timestamp with time zone,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.releases OWNER TO berth_owner;


ALTER TABLE public.sandboxes ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.sandboxes_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.scheduler_key (
    single boolean DEFAULT true NOT NULL,
    private_key bytea NOT NULL,
    public_key bytea NOT NULL,
    voucher_key bytea DEFAULT sha256((uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()))) NOT NULL,
    CONSTRAINT scheduler_key_single_check CHECK (single)
);


ALTER TABLE public.scheduler_key OWNER TO berth_owner;


CREATE TABLE public.secrets (
    id text NOT NULL,
    organization_id text NOT NULL,
    vault text NOT NULL,
    key_id text,
    wrapped bytea,
    collect_at timestamp with time zone NOT NULL
);


ALTER TABLE public.secrets OWNER TO berth_owner;


CREATE TABLE public.snapshots (
    id text NOT NULL,
    "position" bigint NOT NULL,
    state text NOT NULL,
    origin text NOT NULL,
    kind text NOT NULL,
    image_id text NOT NULL,
    organization_id text,
    project_id text,
    sandbox_id text,
    family_id text,
    node_id text,
    label text,
    template text,
    template_digest text,
    vcpu integer,
    memory_mib integer,
    disk_mib integer,
    platform text,
    sealed_env bytea,
    manifest_sha256 bytea,
    stored_bytes bigint DEFAULT 0 NOT NULL,
    needs text[] DEFAULT '{}'::text[] NOT NULL,
    sweeps integer DEFAULT 0 NOT NULL,
    collect_at timestamp with time zone DEFAULT now() NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    network_policy bytea
);


ALTER TABLE public.snapshots OWNER TO berth_owner;


ALTER TABLE public.snapshots ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.snapshots_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.strays (
    sandbox_id text NOT NULL,
    node_id text NOT NULL,
    organization_id text NOT NULL,
    generation bigint NOT NULL,
    step bigint NOT NULL,
    vcpu integer NOT NULL,
    memory_mib integer NOT NULL,
    disk_mib integer NOT NULL,
    phase text NOT NULL,
    snapshot_id text,
    due_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.strays OWNER TO berth_owner;


CREATE TABLE public.template_releases (
    template_id bigint NOT NULL,
    digest text NOT NULL,
    disk_mib integer NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE public.template_releases OWNER TO berth_owner;


CREATE TABLE public.template_tags (
    template_id bigint NOT NULL,
    tag text NOT NULL,
    digest text NOT NULL
);


ALTER TABLE public.template_tags OWNER TO berth_owner;


CREATE TABLE public.templates (
    id bigint NOT NULL,
    organization_id text,
    name text NOT NULL
);


ALTER TABLE public.templates OWNER TO berth_owner;


ALTER TABLE public.templates ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.templates_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.usage_parts (
    organization_id text NOT NULL,
    writer integer NOT NULL,
    sandboxes bigint NOT NULL,
    memory_mib bigint NOT NULL,
    stored_bytes bigint NOT NULL
);


ALTER TABLE public.usage_parts OWNER TO berth_owner;


CREATE VIEW public.usage AS
 SELECT o.id AS organization_id,
    u.sandboxes,
    u.memory_mib,
    u.stored_bytes
   FROM public.organizations o,
    LATERAL ( SELECT (COALESCE(sum(usage_parts.sandboxes), (0)::numeric))::bigint AS sandboxes,
            (COALESCE(sum(usage_parts.memory_mib), (0)::numeric))::bigint AS memory_mib,
            (COALESCE(sum(usage_parts.stored_bytes), (0)::numeric))::bigint AS stored_bytes
           FROM public.usage_parts
          WHERE (usage_parts.organization_id = o.id)) u;


ALTER TABLE public.usage OWNER TO berth_owner;


CREATE TABLE public.waiting (
    sandbox_id text NOT NULL,
    "position" bigint NOT NULL,
    organization_id text NOT NULL,
    lane text NOT NULL,
    deadline timestamp with time zone NOT NULL,
    boot boolean NOT NULL,
    snapshot_id text,
    image_id text,
    node_id text,
    platform text,
    manifest_sha256 bytea
);


ALTER TABLE public.waiting OWNER TO berth_owner;


ALTER TABLE public.waiting ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.waiting_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.warm_pools (
    "position" bigint NOT NULL,
    organization_id text NOT NULL,
    project_id text NOT NULL,
    template text NOT NULL,
    snapshot_id text NOT NULL,
    vcpu integer NOT NULL,
    memory_mib integer NOT NULL,
    disk_mib integer NOT NULL,
    size integer NOT NULL,
    stock text DEFAULT ''::text NOT NULL
);


ALTER TABLE public.warm_pools OWNER TO berth_owner;


ALTER TABLE public.warm_pools ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.warm_pools_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



COPY public.api_keys (id, project_id, sha256, role, created_at, revoked_at, name, expires_at, "position") FROM stdin;
key_8rpp2c8w5qevbs2zz16n	prj_default	\\x6aa1fc737ae695d4574acd499f9ec1cc63a1d245f89b676451e5db329ce22c0c	admin	2026-12-29 03:53:51.745047+00	\N		\N	1
\.



COPY public.audit ("position", organization_id, project_id, "time", actor, action, credential_id, name, sandbox_id, host, refusal) FROM stdin;
1	org_default	prj_default	2026-12-29 03:53:59.438506+00	key_8rpp2c8w5qevbs2zz16n	create	cred_zgp9dakc3nc4e9gb0bqb	token	\N	\N	\N
\.



COPY public.authority (only_row, certificate, wrapped_key) FROM stdin;
t	\\x308201aa30820150a003020102020900ae91c26584d4e313300a06082a8648ce3d0403023036310e300c060355040a0c0542657274683124302206035504030c1b4265727468206761746577617920726f6f7420396763706561366b3020170d3236313232383033353335315a180f32303536313232313033353335315a3036310e300c060355040a0c0542657274683124302206035504030c1b4265727468206761746577617920726f6f7420396763706561366b3059301306072a8648ce3d020106082a8648ce3d0301070342000484a1a7623d1b145699ead808bce66fd540e6d1bb7df4f89e6c9ef016ad350d9ab04db2a95dc534bbb72805616372d7d2eaf0561df9519d568a0778329fbfb30aa345304330120603551d130101ff040830060101ff020101300e0603551d0f0101ff040403020204301d0603551d0e041604146b5332acfef4c3d6f962d5ad862face799de1826300a06082a8648ce3d040302034800304502204874a92f1b06db07513559d316e93285049940158df14821cb3d0696a5a9e17d022100ab8b52884db44df1854a188d85b35f305c8a1464019c9b1aa6f9a4ef18aef84d	\\x0197f9edc21dda71b3010421140315e70f2f5ed9d5806416bdc617e129a3f9a8f13fd00f7f200eb1802ae0df15c3c90c1aba0bcd436f34897bbc126fa05770bc65235d25e08a680c4e86e4c6ec17c5ff12210744251846ea22c740a4f53b6b5ee9e365b899c72e3c4ddd1ec923ced25b8aa4ecfc15271d1132308b4f2e3393d2365e8a5e62e0e371e855f8084a475a56ff5612895938
\.



COPY public.build_logs (build_id, "position", text, lines_before, lines_after, created_at) FROM stdin;
\.



COPY public.builds (id, "position", organization_id, project_id, name, state, step, digest, error_message, cancel, due_at, created_at, completed_at) FROM stdin;
\.



COPY public.credentials (id, "position", organization_id, project_id, sandbox_id, name, usage, env, secret_id, version, window_start, window_used, created_at, updated_at) FROM stdin;
cred_zgp9dakc3nc4e9gb0bqb	1	org_default	prj_default	\N	token	\\x0a0f6170692e6578616d706c652e636f6d221f0a0d417574686f72697a6174696f6e2a0e426561726572207b76616c75657d	\N	sec_8qma3hsw6pv96n2hz237	1	0	0	2026-12-29 03:53:59.438506+00	2026-12-29 03:53:59.438506+00
\.



COPY public.data_keys (id, organization_id, wrapped, is_current, created_at, wrapper) FROM stdin;
dek_qg9dtv8hwbk3k9jv2vqt	org_default	\\x01553625640cd87cc72ee3b09368cd777e179d131e44acb8e5dc51d880b8bf5aa6c08db945ee3b9af09a250bf21dc4dc5e2c364958c12afb8bd562215c	t	2026-12-29 03:53:59.438506+00	\N
dek_8r5reda11hfd55g4gtn4	org_shared	\\x011a5ff591c75ce10efc3dc7502cc850bc56001337511cb9ed41625065e66306ad61dfa8dc5a1b350d57730adf1af54e8cfb6f2e6e83c2b24724f85ebb	t	2026-12-29 03:54:04.254509+00	\N
\.



COPY public.e2b_builds (id, project_id, name, request, created_at) FROM stdin;
\.



COPY public.e2b_upload_parts (upload_id, number, data) FROM stdin;
\.



COPY public.e2b_uploads (id, "position", project_id, hash, state, size, expires_at) FROM stdin;
\.



COPY public.edge_key (single, secret) FROM stdin;
t	\\xcb4d910101f8083131cea89a4d310a93af79f16145c7667e4f84129b6bc6ad5e
\.



COPY public.egress_log (sandbox_id, "position", host, port, allowed, reason) FROM stdin;
\.



COPY public.events ("position", project_id, sandbox_id, payload, created_at) FROM stdin;
1	prj_default	sbx_qzh1s3j0pmhmxsyefs2g	\\x0a187362785f717a683173336a30706d686d7873796566733267120b70726a5f64656661756c74180120c1acfdebdbf798032801328a010a176f705f6d6d74766d7a62646d76787a30656466706e7a38120e6372656174655f73616e64626f781a0772756e6e696e6722187362785f717a683173336a30706d686d787379656673326730fbd8fcebdbf7980338fbd8fcebdbf7980348fbd8fcebdbf7980362077265717565737472187265715f7a6730316b6a333878793731626b743939617461420d73746174655f6368616e67656452056c6f63616c58016801	2026-12-29 03:53:59.460987+00
2	prj_default	sbx_qzh1s3j0pmhmxsyefs2g	\\x0a187362785f717a683173336a30706d686d7873796566733267120b70726a5f64656661756c7418022090e786eedbf79803280232d5010a176f705f6d6d74766d7a62646d76787a30656466706e7a38120e6372656174655f73616e64626f781a0973756363656564656422187362785f717a683173336a30706d686d787379656673326730fbd8fcebdbf7980338fbd8fcebdbf798034092a186eedbf798034892a186eedbf79803523e7b2266726f6d5f706f6f6c223a2066616c73652c202273616e64626f785f6964223a20227362785f717a683173336a30706d686d7873796566733267227d62077265717565737472187265715f7a6730316b6a333878793731626b743939617461420d73746174655f6368616e67656452056c6f63616c58016801	2026-12-29 03:54:03.811986+00
3	prj_default	sbx_qzh1s3j0pmhmxsyefs2g	\\x0a187362785f717a683173336a30706d686d7873796566733267120b70726a5f64656661756c74180320c2fd90eedbf798032806328b010a176f705f73637836333938396b7461636b72316d39357478120f73757370656e645f73616e64626f781a0772756e6e696e6722187362785f717a683173336a30706d686d787379656673326730b0ca90eedbf7980338b0ca90eedbf7980348b0ca90eedbf7980362077265717565737472187265715f70656d633761636d6a6779676a73673271347036420d73746174655f6368616e67656452056c6f63616c58016801	2026-12-29 03:54:03.981104+00
4	prj_default	sbx_qzh1s3j0pmhmxsyefs2g	\\x0a187362785f717a683173336a30706d686d7873796566733267120b70726a5f64656661756c7418042098adb7eedbf79803280732d5010a176f705f73637836333938396b7461636b72316d39357478120f73757370656e645f73616e64626f781a0973756363656564656422187362785f717a683173336a30706d686d787379656673326730b0ca90eedbf7980338b0ca90eedbf7980340db98b7eedbf7980348db98b7eedbf79803523d7b22666c7573686564223a20747275652c2022736e617073686f745f6964223a2022736e61705f3577386736646577623568366630783465357634227d62077265717565737472187265715f70656d633761636d6a6779676a73673271347036420d73746174655f6368616e67656458016801	2026-12-29 03:54:04.613723+00
\.



COPY public.idempotency_keys (project_id, key, request_sha256, seed, status, response, upload_sha256, created_at) FROM stdin;
\.



COPY public.migrations (version, applied_at) FROM stdin;
1	2026-12-29 03:53:48.345801+00
2	2026-12-29 03:53:48.345801+00
3	2026-12-29 03:53:48.345801+00
4	2026-12-29 03:53:48.345801+00
5	2026-12-29 03:53:48.345801+00
6	2026-12-29 03:53:48.345801+00
7	2026-12-29 03:53:48.345801+00
8	2026-12-29 03:53:48.345801+00
9	2026-12-29 03:53:48.345801+00
\.



COPY public.mutations ("position", organization_id, project_id, "time", actor, request_id, action, sandbox_id, target_id, result) FROM stdin;
1	org_default	prj_default	2026-12-29 03:53:59.435674+00	key_8rpp2c8w5qevbs2zz16n	req_j1p8nk35wn8r0zfnkht8	POST /v1/credentials	\N	cred_zgp9dakc3nc4e9gb0bqb	ok
2	org_default	prj_default	2026-12-29 03:53:59.458453+00	key_8rpp2c8w5qevbs2zz16n	req_zg01kj38xy71bkt99ata	POST /v1/sandboxes	sbx_qzh1s3j0pmhmxsyefs2g	op_mmtvmzbdmvxz0edfpnz8	ok
3	org_default	prj_default	2026-12-29 03:54:03.834939+00	key_8rpp2c8w5qevbs2zz16n	req_krj91eg8tn96cysckpd6	PUT /v1/sandboxes/sbx_qzh1s3j0pmhmxsyefs2g/files	sbx_qzh1s3j0pmhmxsyefs2g	\N	ok
4	org_default	prj_default	2026-12-29 03:54:03.963594+00	key_8rpp2c8w5qevbs2zz16n	req_j80cmf28catxzak8qgab	PUT /v1/sandboxes/sbx_qzh1s3j0pmhmxsyefs2g/files	sbx_qzh1s3j0pmhmxsyefs2g	\N	ok
5	org_default	prj_default	2026-12-29 03:54:03.979368+00	key_8rpp2c8w5qevbs2zz16n	req_pemc7acmjgygjsg2q4p6	POST /v1/sandboxes/sbx_qzh1s3j0pmhmxsyefs2g:suspend	sbx_qzh1s3j0pmhmxsyefs2g	op_scx63989ktackr1m95tx	ok
\.



COPY public.nodes (id, memory_mib, capacity_mib, max_sandboxes, used_mib, used_sandboxes, vmm, kvm, public_key, pressure, seen_at, platform, closed_until, warm, templates, mode, obstacle, heard_since, lost_at, "position") FROM stdin;
local	24102	96408	1000	0	0	qemu	f	\\x89969171b8c314c23b74423b62e95781f989c8accee6572a047fb7d6f6e13714		2026-12-29 03:54:03.877305+00	qemu/1 format=0 kvm=0 cpu=0 version=7.2 linux=0.0 features=000000000000000000000000000000000000000000000000	2026-12-29 03:54:34.816555+00	{}	{sha256:b72fd3fd78fe1cecf4240c280be1171e7105f863c9b5dd1696ea526d5d000659,sha256:cd45b47a60d0fab40c3ecbb3b46249f415327c24970a7144faaf8c5b528714bd}	open		2026-12-29 03:53:51.826731+00	\N	1
\.



COPY public.open_ports (sandbox_id, port) FROM stdin;
\.



COPY public.operations (id, project_id, sandbox_id, kind, state, request_id, error_code, error_message, result, created_at, started_at, completed_at, updated_at, assigned_at, "position", cause, command, progress, snapshot_id, parent_id, exec_result) FROM stdin;
op_mmtvmzbdmvxz0edfpnz8	prj_default	sbx_qzh1s3j0pmhmxsyefs2g	create_sandbox	succeeded	req_zg01kj38xy71bkt99ata	\N	\N	{"from_pool": false, "sandbox_id": "sbx_qzh1s3j0pmhmxsyefs2g"}	2026-12-29 03:53:59.460987+00	2026-12-29 03:53:59.460987+00	2026-12-29 03:54:03.811986+00	2026-12-29 03:54:03.811986+00	2026-12-29 03:54:02.929597+00	1	request	\N	\N	\N	\N	\N
op_scx63989ktackr1m95tx	prj_default	sbx_qzh1s3j0pmhmxsyefs2g	suspend_sandbox	succeeded	req_pemc7acmjgygjsg2q4p6	\N	\N	{"flushed": true, "snapshot_id": "snap_5w8g6dewb5h6f0x4e5v4"}	2026-12-29 03:54:03.981104+00	2026-12-29 03:54:03.981104+00	2026-12-29 03:54:04.613723+00	2026-12-29 03:54:04.613723+00	2026-12-29 03:54:03.981104+00	2	request	\N	\N	\N	\N	\N
\.



COPY public.organization_keys (organization_id, key, revoked, problem, checked_at, updated_at) FROM stdin;
\.



COPY public.organizations (id, name, created_at, max_sandboxes, max_memory_mib, max_stored_bytes, requests_per_s, "position") FROM stdin;
org_default	default	2026-12-29 03:53:48.345801+00	\N	\N	\N	\N	1
\.



COPY public.outbox (id, subject, payload, sent_at) FROM stdin;
\.



COPY public.projects (id, organization_id, name, created_at, "position") FROM stdin;
prj_default	org_default	default	2026-12-29 03:53:48.345801+00	1
\.



COPY public.refusals (command_id, accept_by, code, message) FROM stdin;
\.



COPY public.releases (digest, organization_id, snapshot_id, content, depth, check_at, created_at) FROM stdin;
\.



COPY public.sandboxes (id, "position", organization_id, project_id, name, state, version, generation, node_id, reserved, operation_id, template, template_digest, vcpu, memory_mib, disk_mib, metadata, sealed_env, vmm, kvm, failure_code, failure_message, created_at, updated_at, epoch, step, assignment, revision, previous_state, queued, policy, require_kvm, expires_at, expiry_due_at, family_id, parent_id, source_id, base_id, anchor_id, working_id, crashes, crashed_at, network_policy, credentials, frozen_for_key, bare, e2b, lost_state, lost_message, move_at, execs) FROM stdin;
sbx_qzh1s3j0pmhmxsyefs2g	1	org_default	prj_default	sleeper	suspended	4	1	local	f	\N	scratch	sha256:cd45b47a60d0fab40c3ecbb3b46249f415327c24970a7144faaf8c5b528714bd	1	128	128	{"note": "é"}	\\x013d7aa813c44b3502130bd02b1ffcfbb100218a18e1de61e8fb7784af11da524715408e67863276cef0b69ebf1a6119e151bd81b36f813ace3af7c249c1891c5efaed203a9f0ee0	qemu	f	\N	\N	2026-12-29 03:53:59.460987+00	2026-12-29 03:54:04.613723+00	0	3	\N	1798516444610643	running	0	\\x08011001180120012803300138c0cf244080dddb0148015001	f	\N	\N	sbx_qzh1s3j0pmhmxsyefs2g	\N	\N	\N	snap_5w8g6dewb5h6f0x4e5v4	\N	0	\N	\\x12110a0f6170692e6578616d706c652e636f6d	{token}	f	f	\N	\N	\N	\N	0
\.



COPY public.scheduler_key (single, private_key, public_key, voucher_key) FROM stdin;
t	\\xea70311dfda147af751e33095be9068f696518a4934fa7bb5d6e0aa511e71603	\\xfae1b8b4ac4173756f94008c2e62fbae44a41dfdc656cf3dd9e94934e3f5ee04	\\x6dce086c338d0658d521b39b255447174a2d117f9ca2189ebd5ebee94a3b1436
\.



COPY public.secrets (id, organization_id, vault, key_id, wrapped, collect_at) FROM stdin;
sec_8qma3hsw6pv96n2hz237	org_default	builtin	dek_qg9dtv8hwbk3k9jv2vqt	\\x014309eaa1d86b25405da734c249819a7462ea4d443aac87123362ec76dbfc39b6ab0568cb68de9e	2026-12-29 03:54:59.438506+00
\.



COPY public.snapshots (id, "position", state, origin, kind, image_id, organization_id, project_id, sandbox_id, family_id, node_id, label, template, template_digest, vcpu, memory_mib, disk_mib, platform, sealed_env, manifest_sha256, stored_bytes, needs, sweeps, collect_at, created_at, network_policy) FROM stdin;
snap_v0xqf38nbpp7cdtyjp9g	2	pending	base	full	base_kactmjsqbpcb4h8fj5f8	\N	\N	\N	\N	\N	\N	\N	\N	\N	\N	\N	\N	\N	\N	0	{}	2	2026-12-30 03:54:03.981104+00	2026-12-29 03:54:03.981104+00	\N
snap_5w8g6dewb5h6f0x4e5v4	1	ready	suspend	full	snap_5w8g6dewb5h6f0x4e5v4	org_default	prj_default	sbx_qzh1s3j0pmhmxsyefs2g	sbx_qzh1s3j0pmhmxsyefs2g	local	\N	scratch	sha256:cd45b47a60d0fab40c3ecbb3b46249f415327c24970a7144faaf8c5b528714bd	1	128	128	qemu/1 format=0 kvm=0 cpu=0 version=7.2 linux=0.0 features=000000000000000000000000000000000000000000000000	\\x013d7aa813c44b3502130bd02b1ffcfbb100218a18e1de61e8fb7784af11da524715408e67863276cef0b69ebf1a6119e151bd81b36f813ace3af7c249c1891c5efaed203a9f0ee0	\\x8f047b0b09ab4ebb4014f5bea26bfabb7b01b6fb134112c1b9d3c2f8c7f1c2db	200828	{snap_v0xqf38nbpp7cdtyjp9g,snap_5w8g6dewb5h6f0x4e5v4}	1	2026-12-29 03:54:03.981104+00	2026-12-29 03:54:03.981104+00	\\x12110a0f6170692e6578616d706c652e636f6d
\.



COPY public.strays (sandbox_id, node_id, organization_id, generation, step, vcpu, memory_mib, disk_mib, phase, snapshot_id, due_at) FROM stdin;
\.



COPY public.template_releases (template_id, digest, disk_mib, created_at) FROM stdin;
1	sha256:b72fd3fd78fe1cecf4240c280be1171e7105f863c9b5dd1696ea526d5d000659	768	2026-12-29 03:53:51.374107+00
2	sha256:cd45b47a60d0fab40c3ecbb3b46249f415327c24970a7144faaf8c5b528714bd	128	2026-12-29 03:53:51.490099+00
\.



COPY public.template_tags (template_id, tag, digest) FROM stdin;
1	latest	sha256:b72fd3fd78fe1cecf4240c280be1171e7105f863c9b5dd1696ea526d5d000659
2	latest	sha256:cd45b47a60d0fab40c3ecbb3b46249f415327c24970a7144faaf8c5b528714bd
\.



COPY public.templates (id, organization_id, name) FROM stdin;
1	\N	base
2	\N	scratch
\.



COPY public.usage_parts (organization_id, writer, sandboxes, memory_mib, stored_bytes) FROM stdin;
org_default	0	1	128	0
org_default	12095	0	0	200828
org_default	12115	0	-128	0
\.



COPY public.waiting (sandbox_id, "position", organization_id, lane, deadline, boot, snapshot_id, image_id, node_id, platform, manifest_sha256) FROM stdin;
\.



COPY public.warm_pools ("position", organization_id, project_id, template, snapshot_id, vcpu, memory_mib, disk_mib, size, stock) FROM stdin;
\.



SELECT pg_catalog.setval('public.api_keys_position_seq', 1, true);



SELECT pg_catalog.setval('public.audit_position_seq', 1, true);



SELECT pg_catalog.setval('public.builds_position_seq', 1, false);



SELECT pg_catalog.setval('public.credentials_position_seq', 1, true);



SELECT pg_catalog.setval('public.e2b_uploads_position_seq', 1, false);



SELECT pg_catalog.setval('public.events_position_seq', 4, true);



SELECT pg_catalog.setval('public.mutations_position_seq', 5, true);



SELECT pg_catalog.setval('public.nodes_position_seq', 7, true);



SELECT pg_catalog.setval('public.operations_position_seq', 2, true);



SELECT pg_catalog.setval('public.organizations_position_seq', 1, true);



SELECT pg_catalog.setval('public.outbox_id_seq', 8, true);



SELECT pg_catalog.setval('public.projects_position_seq', 1, true);



SELECT pg_catalog.setval('public.sandboxes_position_seq', 1, true);



SELECT pg_catalog.setval('public.snapshots_position_seq', 2, true);



SELECT pg_catalog.setval('public.templates_id_seq', 2, true);



SELECT pg_catalog.setval('public.waiting_position_seq', 1, false);



SELECT pg_catalog.setval('public.warm_pools_position_seq', 1, false);



ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_sha256_key UNIQUE (sha256);



ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY ("position");



ALTER TABLE ONLY public.authority
    ADD CONSTRAINT authority_pkey PRIMARY KEY (only_row);



ALTER TABLE ONLY public.build_logs
    ADD CONSTRAINT build_logs_pkey PRIMARY KEY (build_id, "position");



ALTER TABLE ONLY public.builds
    ADD CONSTRAINT builds_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.credentials
    ADD CONSTRAINT credentials_organization_id_name_project_id_sandbox_id_key UNIQUE NULLS NOT DISTINCT (organization_id, name, project_id, sandbox_id);



ALTER TABLE ONLY public.credentials
    ADD CONSTRAINT credentials_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.data_keys
    ADD CONSTRAINT data_keys_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.e2b_builds
    ADD CONSTRAINT e2b_builds_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.e2b_upload_parts
    ADD CONSTRAINT e2b_upload_parts_pkey PRIMARY KEY (upload_id, number);



ALTER TABLE ONLY public.e2b_uploads
    ADD CONSTRAINT e2b_uploads_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.edge_key
    ADD CONSTRAINT edge_key_pkey PRIMARY KEY (single);



ALTER TABLE ONLY public.egress_log
    ADD CONSTRAINT egress_log_pkey PRIMARY KEY (sandbox_id, "position");



ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY ("position");



ALTER TABLE ONLY public.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pkey PRIMARY KEY (project_id, key);



ALTER TABLE ONLY public.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);



ALTER TABLE ONLY public.mutations
    ADD CONSTRAINT mutations_pkey PRIMARY KEY ("position");



ALTER TABLE ONLY public.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.open_ports
    ADD CONSTRAINT open_ports_pkey PRIMARY KEY (sandbox_id, port);



ALTER TABLE ONLY public.operations
    ADD CONSTRAINT operations_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.organization_keys
    ADD CONSTRAINT organization_keys_pkey PRIMARY KEY (organization_id);



ALTER TABLE ONLY public.organizations
    ADD CONSTRAINT organizations_name_key UNIQUE (name);



ALTER TABLE ONLY public.organizations
    ADD CONSTRAINT organizations_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.projects
    ADD CONSTRAINT projects_organization_id_name_key UNIQUE (organization_id, name);



ALTER TABLE ONLY public.projects
    ADD CONSTRAINT projects_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.refusals
    ADD CONSTRAINT refusals_pkey PRIMARY KEY (command_id, accept_by);



ALTER TABLE ONLY public.releases
    ADD CONSTRAINT releases_pkey PRIMARY KEY (digest);



ALTER TABLE ONLY public.sandboxes
    ADD CONSTRAINT sandboxes_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.scheduler_key
    ADD CONSTRAINT scheduler_key_pkey PRIMARY KEY (single);



ALTER TABLE ONLY public.secrets
    ADD CONSTRAINT secrets_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.snapshots
    ADD CONSTRAINT snapshots_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.strays
    ADD CONSTRAINT strays_pkey PRIMARY KEY (sandbox_id, node_id);



ALTER TABLE ONLY public.template_releases
    ADD CONSTRAINT template_releases_pkey PRIMARY KEY (template_id, digest);



ALTER TABLE ONLY public.template_tags
    ADD CONSTRAINT template_tags_pkey PRIMARY KEY (template_id, tag);



ALTER TABLE ONLY public.templates
    ADD CONSTRAINT templates_name_organization_id_key UNIQUE NULLS NOT DISTINCT (name, organization_id);



ALTER TABLE ONLY public.templates
    ADD CONSTRAINT templates_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.usage_parts
    ADD CONSTRAINT usage_parts_pkey PRIMARY KEY (organization_id, writer);



ALTER TABLE ONLY public.waiting
    ADD CONSTRAINT waiting_pkey PRIMARY KEY (sandbox_id);



ALTER TABLE ONLY public.warm_pools
    ADD CONSTRAINT warm_pools_pkey PRIMARY KEY (project_id, template, snapshot_id, vcpu, memory_mib, disk_mib);



CREATE INDEX api_keys_project_id_idx ON public.api_keys USING btree (project_id);



CREATE INDEX audit_organization_id_position_idx ON public.audit USING btree (organization_id, "position");



CREATE INDEX builds_completed_at_idx ON public.builds USING btree (completed_at);



CREATE INDEX builds_due_at_idx ON public.builds USING btree (due_at) WHERE (due_at IS NOT NULL);



CREATE INDEX builds_project_id_position_idx ON public.builds USING btree (project_id, "position");



CREATE INDEX credentials_sandbox_id_idx ON public.credentials USING btree (sandbox_id) WHERE (sandbox_id IS NOT NULL);



CREATE INDEX credentials_secret_id_idx ON public.credentials USING btree (secret_id);



CREATE UNIQUE INDEX data_keys_organization_id_idx ON public.data_keys USING btree (organization_id) WHERE is_current;



CREATE INDEX e2b_builds_created_at_idx ON public.e2b_builds USING btree (created_at);



CREATE INDEX e2b_uploads_expires_at_idx ON public.e2b_uploads USING btree (expires_at);



CREATE INDEX e2b_uploads_project_id_hash_idx ON public.e2b_uploads USING btree (project_id, hash);



CREATE INDEX egress_log_position_idx ON public.egress_log USING btree ("position");



CREATE INDEX events_project_id_position_idx ON public.events USING btree (project_id, "position");



CREATE INDEX events_sandbox_id_position_idx ON public.events USING btree (sandbox_id, "position");



CREATE INDEX idempotency_keys_created_at_idx ON public.idempotency_keys USING btree (created_at);



CREATE INDEX mutations_organization_id_position_idx ON public.mutations USING btree (organization_id, "position");



CREATE INDEX mutations_sandbox_id_position_idx ON public.mutations USING btree (sandbox_id, "position") WHERE (sandbox_id IS NOT NULL);



CREATE INDEX operations_completed_at_idx ON public.operations USING btree (completed_at) WHERE (completed_at IS NOT NULL);



CREATE INDEX operations_parent_id_idx ON public.operations USING btree (parent_id) WHERE (parent_id IS NOT NULL);



CREATE INDEX operations_sandbox_id_idx ON public.operations USING btree (sandbox_id) WHERE (completed_at IS NULL);



CREATE INDEX refusals_accept_by_idx ON public.refusals USING btree (accept_by);



CREATE INDEX releases_check_at_idx ON public.releases USING btree (check_at) WHERE (check_at IS NOT NULL);



CREATE INDEX sandboxes_anchor_id_idx ON public.sandboxes USING btree (anchor_id) WHERE (anchor_id IS NOT NULL);



CREATE INDEX sandboxes_expiry_due_at_idx ON public.sandboxes USING btree (expiry_due_at) WHERE (expiry_due_at IS NOT NULL);



CREATE INDEX sandboxes_id_idx ON public.sandboxes USING btree (id) WHERE frozen_for_key;



CREATE INDEX sandboxes_node_id_idx ON public.sandboxes USING btree (node_id) WHERE reserved;



CREATE UNIQUE INDEX sandboxes_project_id_name_idx ON public.sandboxes USING btree (project_id, name) WHERE ((state <> 'deleted'::text) AND (name IS NOT NULL));



CREATE INDEX sandboxes_project_id_position_idx ON public.sandboxes USING btree (project_id, "position") WHERE (state <> 'deleted'::text);



CREATE INDEX sandboxes_project_id_position_idx1 ON public.sandboxes USING btree (project_id, "position") WHERE (state = 'deleted'::text);



CREATE INDEX sandboxes_template_digest_idx ON public.sandboxes USING btree (template_digest) WHERE (state <> 'deleted'::text);



CREATE INDEX sandboxes_updated_at_idx ON public.sandboxes USING btree (updated_at) WHERE (state = 'deleted'::text);



CREATE INDEX sandboxes_working_id_idx ON public.sandboxes USING btree (working_id) WHERE (working_id IS NOT NULL);



CREATE INDEX secrets_collect_at_idx ON public.secrets USING btree (collect_at);



CREATE INDEX snapshots_collect_at_idx ON public.snapshots USING btree (collect_at) WHERE (state = 'deleted'::text);



CREATE INDEX snapshots_created_at_idx ON public.snapshots USING btree (created_at) WHERE ((origin = 'build'::text) AND (state = 'ready'::text));



CREATE INDEX snapshots_family_id_position_idx ON public.snapshots USING btree (family_id, "position") WHERE ((state = 'ready'::text) AND (manifest_sha256 IS NOT NULL));



CREATE UNIQUE INDEX snapshots_image_id_idx ON public.snapshots USING btree (image_id) WHERE ((origin = 'base'::text) AND (state <> 'deleted'::text));



CREATE INDEX snapshots_needs_idx ON public.snapshots USING gin (needs) WITH (fastupdate=off);



CREATE INDEX snapshots_project_id_label_idx ON public.snapshots USING btree (project_id, label) WHERE ((origin = 'build'::text) AND (state = 'ready'::text));



CREATE INDEX snapshots_project_id_position_idx ON public.snapshots USING btree (project_id, "position") WHERE (state = 'ready'::text);



CREATE INDEX snapshots_sandbox_id_idx ON public.snapshots USING btree (sandbox_id);



CREATE INDEX snapshots_template_digest_idx ON public.snapshots USING btree (template_digest) WHERE (state <> 'deleted'::text);



CREATE INDEX strays_node_id_due_at_idx ON public.strays USING btree (node_id, due_at);



CREATE INDEX template_releases_digest_idx ON public.template_releases USING btree (digest);



CREATE INDEX waiting_deadline_idx ON public.waiting USING btree (deadline);



CREATE INDEX waiting_lane_position_idx ON public.waiting USING btree (lane, "position");



CREATE INDEX waiting_organization_id_idx ON public.waiting USING btree (organization_id);



CREATE TRIGGER added AFTER INSERT ON public.sandboxes FOR EACH ROW EXECUTE FUNCTION public.usage_of_sandbox();



CREATE TRIGGER changed AFTER UPDATE ON public.sandboxes FOR EACH ROW WHEN (((old.reserved <> new.reserved) OR (new.state = 'deleted'::text))) EXECUTE FUNCTION public.usage_of_sandbox();



CREATE TRIGGER changed AFTER DELETE OR UPDATE OF stored_bytes ON public.snapshots FOR EACH ROW EXECUTE FUNCTION public.usage_of_snapshot();



ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_project_id_fkey FOREIGN KEY (project_id) REFERENCES public.projects(id);



ALTER TABLE ONLY public.build_logs
    ADD CONSTRAINT build_logs_build_id_fkey FOREIGN KEY (build_id) REFERENCES public.builds(id) ON DELETE CASCADE;



ALTER TABLE ONLY public.builds
    ADD CONSTRAINT builds_project_id_fkey FOREIGN KEY (project_id) REFERENCES public.projects(id);



ALTER TABLE ONLY public.credentials
    ADD CONSTRAINT credentials_secret_id_fkey FOREIGN KEY (secret_id) REFERENCES public.secrets(id);



ALTER TABLE ONLY public.e2b_builds
    ADD CONSTRAINT e2b_builds_project_id_fkey FOREIGN KEY (project_id) REFERENCES public.projects(id);



ALTER TABLE ONLY public.e2b_upload_parts
    ADD CONSTRAINT e2b_upload_parts_upload_id_fkey FOREIGN KEY (upload_id) REFERENCES public.e2b_uploads(id) ON DELETE CASCADE;



ALTER TABLE ONLY public.e2b_uploads
    ADD CONSTRAINT e2b_uploads_project_id_fkey FOREIGN KEY (project_id) REFERENCES public.projects(id);



ALTER TABLE ONLY public.open_ports
    ADD CONSTRAINT open_ports_sandbox_id_fkey FOREIGN KEY (sandbox_id) REFERENCES public.sandboxes(id) ON DELETE CASCADE;



ALTER TABLE ONLY public.organization_keys
    ADD CONSTRAINT organization_keys_organization_id_fkey FOREIGN KEY (organization_id) REFERENCES public.organizations(id);



ALTER TABLE ONLY public.projects
    ADD CONSTRAINT projects_organization_id_fkey FOREIGN KEY (organization_id) REFERENCES public.organizations(id);



ALTER TABLE ONLY public.releases
    ADD CONSTRAINT releases_organization_id_fkey FOREIGN KEY (organization_id) REFERENCES public.organizations(id);



ALTER TABLE ONLY public.sandboxes
    ADD CONSTRAINT sandboxes_project_id_fkey FOREIGN KEY (project_id) REFERENCES public.projects(id);



ALTER TABLE ONLY public.secrets
    ADD CONSTRAINT secrets_key_id_fkey FOREIGN KEY (key_id) REFERENCES public.data_keys(id);



ALTER TABLE ONLY public.strays
    ADD CONSTRAINT strays_sandbox_id_fkey FOREIGN KEY (sandbox_id) REFERENCES public.sandboxes(id);



ALTER TABLE ONLY public.template_releases
    ADD CONSTRAINT template_releases_template_id_fkey FOREIGN KEY (template_id) REFERENCES public.templates(id);



ALTER TABLE ONLY public.template_tags
    ADD CONSTRAINT template_tags_template_id_digest_fkey FOREIGN KEY (template_id, digest) REFERENCES public.template_releases(template_id, digest);



ALTER TABLE ONLY public.templates
    ADD CONSTRAINT templates_organization_id_fkey FOREIGN KEY (organization_id) REFERENCES public.organizations(id);



ALTER TABLE ONLY public.warm_pools
    ADD CONSTRAINT warm_pools_project_id_fkey FOREIGN KEY (project_id) REFERENCES public.projects(id);



GRANT SELECT,INSERT,DELETE ON TABLE public.audit TO berth_credential;
GRANT SELECT ON TABLE public.audit TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.credentials TO berth_credential;
GRANT SELECT ON TABLE public.credentials TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.sandboxes TO berth_scheduler;
GRANT SELECT ON TABLE public.sandboxes TO berth_edge;



GRANT SELECT(id) ON TABLE public.sandboxes TO berth_credential;



GRANT SELECT(organization_id) ON TABLE public.sandboxes TO berth_credential;



GRANT SELECT(project_id) ON TABLE public.sandboxes TO berth_credential;



GRANT SELECT(state) ON TABLE public.sandboxes TO berth_credential;



GRANT SELECT(node_id) ON TABLE public.sandboxes TO berth_credential;



GRANT SELECT(reserved) ON TABLE public.sandboxes TO berth_credential;



GRANT SELECT(credentials) ON TABLE public.sandboxes TO berth_credential;



GRANT SELECT ON TABLE public.bindings TO berth_credential;
GRANT SELECT ON TABLE public.bindings TO berth_edge;



GRANT SELECT(bound_to) ON TABLE public.bindings TO berth_scheduler;



GRANT SELECT(name) ON TABLE public.bindings TO berth_scheduler;



GRANT SELECT(env) ON TABLE public.bindings TO berth_scheduler;



REVOKE ALL ON FUNCTION public.credentials_inherit(parent text, child text, copy boolean, fork text) FROM PUBLIC;
GRANT ALL ON FUNCTION public.credentials_inherit(parent text, child text, copy boolean, fork text) TO berth_scheduler;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.api_keys TO berth_edge;



GRANT SELECT,INSERT ON TABLE public.authority TO berth_credential;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.build_logs TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.builds TO berth_edge;



GRANT SELECT,INSERT ON TABLE public.data_keys TO berth_credential;



GRANT UPDATE(wrapped) ON TABLE public.data_keys TO berth_credential;



GRANT UPDATE(wrapper) ON TABLE public.data_keys TO berth_credential;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.e2b_builds TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.e2b_upload_parts TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.e2b_uploads TO berth_edge;



GRANT SELECT,INSERT ON TABLE public.edge_key TO berth_edge;



GRANT SELECT,INSERT,DELETE ON TABLE public.egress_log TO berth_scheduler;
GRANT SELECT ON TABLE public.egress_log TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.events TO berth_scheduler;
GRANT SELECT ON TABLE public.events TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.idempotency_keys TO berth_edge;



GRANT SELECT ON TABLE public.migrations TO PUBLIC;



GRANT INSERT,DELETE ON TABLE public.mutations TO berth_scheduler;
GRANT SELECT,INSERT ON TABLE public.mutations TO berth_edge;



GRANT SELECT("position") ON TABLE public.mutations TO berth_scheduler;



GRANT SELECT("time") ON TABLE public.mutations TO berth_scheduler;



GRANT UPDATE(sandbox_id) ON TABLE public.mutations TO berth_edge;



GRANT UPDATE(target_id) ON TABLE public.mutations TO berth_edge;



GRANT UPDATE(result) ON TABLE public.mutations TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.nodes TO berth_scheduler;
GRANT SELECT ON TABLE public.nodes TO berth_edge;



GRANT SELECT(seen_at) ON TABLE public.nodes TO berth_edge;



GRANT SELECT(warm) ON TABLE public.nodes TO berth_edge;



GRANT UPDATE(mode) ON TABLE public.nodes TO berth_edge;



GRANT UPDATE(obstacle) ON TABLE public.nodes TO berth_edge;



GRANT SELECT,INSERT,DELETE ON TABLE public.open_ports TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.operations TO berth_scheduler;
GRANT SELECT ON TABLE public.operations TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.organization_keys TO berth_credential;
GRANT SELECT ON TABLE public.organization_keys TO berth_edge;
GRANT SELECT ON TABLE public.organization_keys TO berth_scheduler;



GRANT SELECT ON TABLE public.organizations TO berth_scheduler;
GRANT SELECT,INSERT ON TABLE public.organizations TO berth_edge;



GRANT UPDATE(max_sandboxes) ON TABLE public.organizations TO berth_edge;



GRANT UPDATE(max_memory_mib) ON TABLE public.organizations TO berth_edge;



GRANT UPDATE(max_stored_bytes) ON TABLE public.organizations TO berth_edge;



GRANT UPDATE(requests_per_s) ON TABLE public.organizations TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.outbox TO berth_scheduler;



GRANT SELECT ON TABLE public.projects TO berth_scheduler;
GRANT SELECT,INSERT ON TABLE public.projects TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.refusals TO berth_scheduler;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.releases TO berth_scheduler;
GRANT SELECT ON TABLE public.releases TO berth_edge;



GRANT SELECT,INSERT ON TABLE public.scheduler_key TO berth_scheduler;



GRANT SELECT(public_key) ON TABLE public.scheduler_key TO berth_edge;



GRANT SELECT(voucher_key) ON TABLE public.scheduler_key TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.secrets TO berth_credential;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.snapshots TO berth_scheduler;
GRANT SELECT ON TABLE public.snapshots TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.strays TO berth_scheduler;



GRANT SELECT(node_id) ON TABLE public.strays TO berth_credential;



GRANT SELECT(organization_id) ON TABLE public.strays TO berth_credential;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.template_releases TO berth_scheduler;
GRANT SELECT ON TABLE public.template_releases TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.template_tags TO berth_scheduler;
GRANT SELECT ON TABLE public.template_tags TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.templates TO berth_scheduler;
GRANT SELECT ON TABLE public.templates TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.usage_parts TO berth_scheduler;



GRANT SELECT ON TABLE public.usage TO berth_scheduler;
GRANT SELECT ON TABLE public.usage TO berth_edge;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.waiting TO berth_scheduler;



GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.warm_pools TO berth_scheduler;
GRANT SELECT ON TABLE public.warm_pools TO berth_edge;



GRANT SELECT(organization_id) ON TABLE public.warm_pools TO berth_credential;




