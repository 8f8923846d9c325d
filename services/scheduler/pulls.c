#include "pulls.h"

#include "base/text.h"
#include "create.h"
#include "loads.h"
#include "model/template.h"
#include "model/wire_error.h"
#include "operations.h"
#include "queue.h"
#include "revoked.h"

int pull_check(struct db *db, const char *project_id, const char *build_id, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(db, "SELECT FROM builds WHERE id = $1 AND project_id = $2 AND shared",
                                        DB_TEXT(build_id), DB_TEXT(project_id));
    return row_exists(FIRST_ROW(rows))
               ? 0
               : error_set(err, ERR_NOT_FOUND, "pull_id names no pull of this project");
}

int64_t pull_spare_sandboxes(struct db *db, const char *project_id, const Berth__CreateSandbox *asked) {
    const char *build_id = NULL;
    for (size_t i = 0; i < asked->n_metadata; i++)
        build_id = streq(asked->metadata[i]->key, BUILD_METADATA) ? asked->metadata[i]->value : build_id;
    if (!build_id && !*asked->pull_id)
        return 0;
    /* One for each pull that has its sandbox, or is asking for it now. */
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT count(*) AS spare FROM builds b WHERE project_id = $1 AND shared AND state = 'running' AND (id = $2 OR EXISTS ("
        "  SELECT FROM sandboxes WHERE project_id = $1 AND state <> 'deleted' AND metadata ->> '" BUILD_METADATA
        "' = b.id))",
        DB_TEXT(project_id), DB_TEXT(build_id));
    return row_int(FIRST_ROW(rows), "spare");
}

void pull_await(struct txn *txn, const struct sandbox *sandbox, const Berth__CreateSandbox *asked) {
    Berth__CreateSandbox rest = BERTH__CREATE_SANDBOX__INIT;
    rest.template_ = asked->template_;
    rest.image = asked->image;
    rest.start = asked->start;
    rest.resources = asked->resources;
    rest.queue_timeout_ms = asked->queue_timeout_ms;
    AUTO_BYTES struct bytes packed = pb_pack(&rest.base);
    db_exec(
        txn->db,
        "INSERT INTO pull_waiters (sandbox_id, build_id, request) VALUES ($1, $2, coalesce($3, ''::bytea))",
        DB_TEXT(sandbox->id.text), DB_TEXT(asked->pull_id), DB_BYTES(packed.data, packed.size));
}

static int go_on(struct txn *txn, struct sandbox *sandbox, const Berth__CreateSandbox *asked,
                 struct error *err) {
    const char *organization_id = sandbox->organization_id.text;
    AUTO(source_done) struct source source = {0};
    if (revoked_check(txn->db, organization_id, err) < 0 ||
        source_find(txn, organization_id, sandbox->project_id.text, asked, &source, err) < 0)
        return err->code;
    FORMAT(sandbox->digest, "%s", source.digest);
    sandbox->resources = source.resources;
    db_exec(txn->db, "UPDATE sandboxes SET template_digest = $2 WHERE id = $1", DB_TEXT(sandbox->id.text),
            DB_TEXT(source.digest));
    db_exec(txn->db, "UPDATE operations SET pull_id = NULL, updated_at = now() WHERE id = $1",
            DB_TEXT(sandbox->operation_id.text));

    struct wish wish = {organization_id, demand_of(sandbox, NULL, false), asked->queue_timeout_ms};
    int room = queue_find_room(txn, &wish, &sandbox->node_id, err);
    if (room == QUEUE_MUST_WAIT) {
        queue_join(txn, sandbox, &wish, NULL, false);
    } else if (room == 0) {
        sandbox->reserved = true;
        pb_free(operation_proceed(txn, sandbox));
        load_begin(txn, sandbox, NULL, false);
        sandbox_take_vmm(txn, sandbox);
    }
    return MIN(room, 0);
}

bool pulls_resume_one(struct txn *txn) {
    /* An image is recorded a moment before its build's end is. */
    AUTO_ROWS PGresult *due = db_query(
        txn->db,
        "SELECT s.*, failure_code_of_build, failure_of_build FROM (SELECT sandbox_id, b.error_code AS failure_code_of_build,"
        "    b.error_message AS failure_of_build FROM pull_waiters w LEFT JOIN builds b ON b.id = build_id"
        "  WHERE b.state IS DISTINCT FROM 'running' OR EXISTS (SELECT FROM images i"
        "    WHERE (i.project_id, i.name) = (b.project_id, b.name) AND pulled_at > b.created_at)"
        "  ORDER BY w.position) o, " LOCK_ITS_SANDBOX("true"));
    struct row row = FIRST_ROW(due);
    AUTO_SANDBOX sandbox = {0};
    if (!sandbox_take_for_repair(txn, row, &sandbox))
        return false;
    AUTO_ROWS PGresult *taken =
        db_query(txn->db, "DELETE FROM pull_waiters WHERE sandbox_id = $1 RETURNING request",
                 DB_TEXT(sandbox.id.text));
    /* Another scheduler was first, or it has been deleted meanwhile. */
    if (!row_exists(FIRST_ROW(taken)) || sandbox.state != STATE(CREATING))
        return true;
    AUTO_PB Berth__CreateSandbox *asked =
        row_message(FIRST_ROW(taken), "request", &berth__create_sandbox__descriptor);
    struct error err = {0};
    if (!row_is_null(row, "failure_of_build")) {
        error_of_code(&err,
                      row_is_null(row, "failure_code_of_build") ? "operation_failed"
                                                                : row_text(row, "failure_code_of_build"),
                      row_text(row, "failure_of_build"));
        error_wrap(&err, "cannot get %.140s", asked->template_);
    }
    if (err.code < 0 || go_on(txn, &sandbox, asked, &err) < 0) {
        sandbox_fail(txn, &sandbox,
                     !*sandbox.digest                       ? "pull_failed"
                     : err.code == ERR_CAPACITY_UNAVAILABLE ? "capacity_unavailable"
                                                            : FAILURE_START,
                     err.message);
        operation_end(txn, &sandbox, "failed", &err, NULL);
        operations_advance(txn, &sandbox);
    }
    sandbox_store(txn, &sandbox);
    return true;
}

void pulls_resume(struct txn *txn, void *unused) {
    if (pulls_resume_one(txn))
        txn_follow_up(txn, pulls_resume, "pulls");
}
