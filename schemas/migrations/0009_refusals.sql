-- Refusals are deleted oldest first, a batch at a time.
CREATE INDEX ON refusals (accept_by);
