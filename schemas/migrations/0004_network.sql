-- A NetworkPolicy of network.proto. NULL stands for the operator's default, whatever that is at the time.
ALTER TABLE sandboxes ADD COLUMN network_policy bytea;
ALTER TABLE snapshots ADD COLUMN network_policy bytea;

-- `position` is the time of the decision, in microseconds.
CREATE TABLE egress_log (
    sandbox_id text NOT NULL,
    position   bigint NOT NULL,
    host       text NOT NULL,
    port       integer NOT NULL,
    allowed    boolean NOT NULL,
    reason     text NOT NULL,
    PRIMARY KEY (sandbox_id, position)
);
CREATE INDEX ON egress_log (position);

-- The installation's one root certificate, in DER. Its key is wrapped as a data key is, with
-- "root certificate" as associated data.
CREATE TABLE authority (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    certificate bytea NOT NULL,
    wrapped_key bytea NOT NULL
);

GRANT SELECT, INSERT, DELETE ON egress_log TO berth_scheduler;
GRANT SELECT ON egress_log TO berth_edge;
GRANT SELECT, INSERT ON authority TO berth_credential;
GRANT SELECT (id) ON sandboxes TO berth_credential;
