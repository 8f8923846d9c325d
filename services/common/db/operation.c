#include "db/operation.h"

#include "base/pb.h"
#include "model/wire_error.h"

Berth__Operation *operation_from_row(struct row row) {
    if (!row_exists(row))
        return NULL;
    Berth__Error error = BERTH__ERROR__INIT;
    error.code = code_from_name(row_text(row, "error_code"));
    error.message = row_text(row, "error_message");

    Berth__Operation operation = BERTH__OPERATION__INIT;
    operation.id = row_text(row, "id");
    operation.kind = row_text(row, "kind");
    operation.state = row_text(row, "state");
    operation.sandbox_id = row_text(row, "sandbox_id");
    operation.snapshot_id = row_text(row, "snapshot_id");
    operation.cause = row_text(row, "cause");
    operation.request_id = row_text(row, "request_id");
    operation.pull_id = row_text(row, "pull_id");
    operation.error = row_is_null(row, "error_code") ? NULL : &error;
    operation.result_json = row_text(row, "result");
    operation.created_at = row_int(row, "created_at");
    operation.started_at = row_int(row, "started_at");
    operation.completed_at = row_int(row, "completed_at");
    operation.updated_at = row_int(row, "updated_at");
    AUTO_PB Berth__ExecResult *exec = row_message(row, "exec_result", &berth__exec_result__descriptor);
    operation.exec_result = exec;
    return pb_copy(&operation.base);
}
