/* A sandbox's lease, which the edge and the scheduler both renew. */
#pragma once

/* Of the sandbox $1. One that is still being created has no end yet. */
#define RENEW_LEASE                                                                                          \
    "UPDATE sandboxes SET lease_until = now() + lease_ms * interval '1 ms'"                                  \
    " WHERE id = $1 AND lease_until IS NOT NULL"
