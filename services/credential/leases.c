#include "leases.h"

#include "audit.h"
#include "base/clock.h"
#include "base/fs.h"
#include "crypto/crypto.h"
#include "model/credential.h"
#include "model/wire_error.h"
#include "requests.h"
#include "secrets.h"
#include "settings/settings.h"
#include "subjects.h"

enum {
    /* One lease takes at most this part of a rate limit, since what it leaves unused is lost to the others.
     */
    SHARES = 10
};

static int64_t lease_ms(void) {
    return setting_int("credential.secret_lease_s") * SECOND_MS;
}

static PGresult *select_sandbox(struct db *db, const struct request *request, const char *id) {
    return db_query(
        db,
        "SELECT organization_id, project_id, node_id = $2 AND reserved AS is_there FROM sandboxes WHERE id = $1",
        DB_TEXT(id_valid(id, "sbx_") ? id : ""), DB_TEXT(request->sender.text));
}

static int check_placed(const PGresult *sandbox, const struct request *request, struct error *err) {
    return row_bool(FIRST_ROW(sandbox), "is_there")
               ? 0
               : error_set(err, ERR_FORBIDDEN, "the sandbox does not run on node %s", request->sender.text);
}

static int serve_bindings(struct db *db, struct request *request, struct error *err) {
    const Berth__BindingsQuery *asked = request->message;
    AUTO_ROWS PGresult *sandbox = select_sandbox(db, request, asked->sandbox_id);
    if (check_placed(sandbox, request, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT id, name, usage FROM bindings WHERE bound_to = $1 ORDER BY name LIMIT $2",
                 DB_TEXT(asked->sandbox_id), DB_INT(SANDBOX_CREDENTIALS_MAX));
    Berth__Binding items[SANDBOX_CREDENTIALS_MAX], *list[SANDBOX_CREDENTIALS_MAX];
    Berth__Bindings reply = BERTH__BINDINGS__INIT;
    reply.bindings = list;
    reply.lease_ms = lease_ms();
    int r = 0;
    ROW_FOREACH (row, rows) {
        Berth__Binding *binding = list[reply.n_bindings++] = &items[row.index];
        *binding = (Berth__Binding)BERTH__BINDING__INIT;
        binding->id = row_text(row, "id");
        binding->name = row_text(row, "name");
        binding->usage = row_message(row, "usage", &berth__usage__descriptor);
        r = r ?: usage_check(binding->usage, err);
    }
    request->reply = pb_copy(&reply.base);
    while (reply.n_bindings)
        pb_free(items[--reply.n_bindings].usage);
    return r;
}

/* In fixed windows, which begin with their first request. */
static int take_allowance(struct db *db, const Berth__LeaseRequest *asked, const Berth__Usage *usage,
                          Berth__Lease *lease, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db,
                 "SELECT window_start, window_used, micros(clock_timestamp()) AS now FROM credentials"
                 " WHERE id = $1 FOR NO KEY UPDATE",
                 DB_TEXT(asked->credential_id));
    int64_t now = row_int(FIRST_ROW(rows), "now"), start = row_int(FIRST_ROW(rows), "window_start");
    bool is_over = now - start >= usage->rate_per_ms * 1000;
    int64_t used = is_over ? 0 : row_int(FIRST_ROW(rows), "window_used");
    start = is_over ? now : start;
    int64_t left_ms = usage->rate_per_ms - (now - start) / 1000;
    if (used >= usage->rate_requests)
        return error_set(err, ERR_RATE_LIMITED,
                         "it has reached its limit of %u requests per %s; try again in %jd s",
                         usage->rate_requests, duration_format(usage->rate_per_ms).text,
                         (intmax_t)(left_ms / SECOND_MS + 1));
    int64_t share = MIN(asked->wanted, usage->rate_requests / SHARES);
    lease->requests = MIN(MAX(share, 1), usage->rate_requests - used);
    lease->lease_ms = MIN(lease->lease_ms, left_ms);
    db_exec(db, "UPDATE credentials SET window_start = $2, window_used = $3 WHERE id = $1",
            DB_TEXT(asked->credential_id), DB_INT(start), DB_INT(used + lease->requests));
    return 0;
}

static int grant(struct db *db, struct request *request, struct row row, const struct host *host,
                 struct error *err) {
    const Berth__LeaseRequest *asked = request->message;
    AUTO_PB Berth__Usage *usage = row_message(row, "usage", &berth__usage__descriptor);
    if (!usage)
        return error_set(err, ERR_NOT_FOUND, "the sandbox does not name it");
    if (!usage_lists_host(usage, host))
        return error_set(err, ERR_FORBIDDEN, "it does not list that host");
    int64_t life_ms = usage->expires_at ? (usage->expires_at - clock_now()) / 1000 : INT64_MAX;
    if (life_ms <= 0)
        return error_set(err, ERR_FORBIDDEN, "it expired at %s", clock_format(usage->expires_at).text);
    Berth__Lease lease = BERTH__LEASE__INIT;
    lease.lease_ms = MIN(life_ms, lease_ms());
    AUTO(bytes_wipe) struct bytes value = {0};
    AUTO_BYTES struct bytes sealed = {0};
    db_script(db, "SAVEPOINT allowance");
    /* A vault is not this service's own, and what it holds goes into headers. */
    if ((usage->rate_requests && take_allowance(db, asked, usage, &lease, err) < 0) ||
        secret_get(db, row_text(row, "secret_id"), &value, err) < 0 ||
        credential_value_check(value, err) < 0 ||
        seal(asked->public_key.data, asked->credential_id, value, &sealed, err) < 0) {
        db_script(db, "ROLLBACK TO allowance");
        return err->code;
    }
    lease.sealed_value = pb_bytes(sealed.data, sealed.size);
    request->reply = pb_copy(&lease.base);
    return 0;
}

static int serve_lease(struct db *db, struct request *request, struct error *err) {
    const Berth__LeaseRequest *asked = request->message;
    AUTO_ROWS PGresult *sandbox = select_sandbox(db, request, asked->sandbox_id);
    struct host host;
    if (!row_exists(FIRST_ROW(sandbox)) || !id_valid(asked->credential_id, CREDENTIAL_ID_PREFIX) ||
        !host_parse(asked->host, strlen(asked->host), &host) || asked->public_key.len != SEAL_KEY_SIZE)
        return error_set(err, ERR_INVALID_REQUEST, "the request is malformed");
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT name, usage, secret_id FROM bindings WHERE bound_to = $1 AND id = $2",
                 DB_TEXT(asked->sandbox_id), DB_TEXT(asked->credential_id));
    int r = check_placed(sandbox, request, err) ?: grant(db, request, FIRST_ROW(rows), &host, err);
    return audit_record(db,
                        (struct audit){row_text(FIRST_ROW(sandbox), "organization_id"),
                                       row_text(FIRST_ROW(sandbox), "project_id"),
                                       PATH("node:%s", request->sender.text), "use", asked->credential_id,
                                       row_text(FIRST_ROW(rows), "name"), asked->sandbox_id, host.text},
                        r, err);
}

int leases_listen(struct error *err) {
    static const struct request_kind BINDINGS = {&berth__bindings_query__descriptor, serve_bindings},
                                     LEASE = {&berth__lease_request__descriptor, serve_lease};
    return requests_serve(SUBJECT(SUBJECT_BINDINGS, "*"), &BINDINGS, err)
               ?: requests_serve(SUBJECT(SUBJECT_LEASE, "*"), &LEASE, err);
}
