-- Ports that anyone may reach without a key or token.
CREATE TABLE open_ports (
    sandbox_id text NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    port       integer NOT NULL,
    PRIMARY KEY (sandbox_id, port)
);

GRANT SELECT, INSERT, DELETE ON open_ports TO berth_edge;
