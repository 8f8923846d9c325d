/* A row of `operations` as a message. */
#pragma once

#include "bus.pb-c.h"
#include "db/db.h"

/* Select or return these. */
#define OPERATION_COLUMNS                                                                                                                                      \
    "id, kind, cause, request_id, state, sandbox_id, snapshot_id, error_code, error_message, result, exec_result, pull_id, micros(created_at) AS created_at, " \
    "micros(started_at) AS started_at, micros(completed_at) AS completed_at, micros(updated_at) AS updated_at"

/* For the caller to free; NULL if there is no such row. */
Berth__Operation *operation_from_row(struct row row);
