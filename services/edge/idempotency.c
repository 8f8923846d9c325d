#include "idempotency.h"

#include "base/clock.h"
#include "crypto/crypto.h"
#include "routes.h"

enum {
    KEY_MAX = 255
};

static const struct error CONFLICT = {ERR_IDEMPOTENCY_CONFLICT,
                                      "this Idempotency-Key was used for a different request"};

/* JSON that differs only in spacing or in the order of keys is the same request. */
static struct sha256 fingerprint(const struct call *call) {
    const struct http_request *http = call->http;
    char *text = call->body ? checked(json_dumps(call->body, JSON_COMPACT | JSON_SORT_KEYS)) : xstrdup("");
    AUTO(bytes_wipe) struct bytes body = TEXT_BYTES(text);
    /* The database has no API key, so its holder cannot try guesses at a secret against this. */
    struct sha256 hash = call->route->flags & ROUTE_SECRET || json_object_get(call->body, "registries")
                             ? hmac_sha256(call->credential, strlen(call->credential), body.data, body.size)
                             : sha256(body.data, body.size);
    AUTO_FREE char *whole =
        xasprintf("%s %s?%s %s", http->method, http->path, http->query, sha256_to_hex(hash).text);
    return sha256(whole, strlen(whole));
}

int idempotency_claim(struct db *db, struct call *call, struct error *err) {
    const char *key = http_header(call->http, "Idempotency-Key");
    if (!*key || strlen(key) > KEY_MAX)
        return error_set(err, ERR_INVALID_REQUEST, "Idempotency-Key must be 1 to %d bytes", KEY_MAX);
    struct sha256 request = fingerprint(call);
    /* The update changes nothing. It is there so that a row that exists is returned, also one just committed.
     */
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "INSERT INTO idempotency_keys AS k (project_id, key, request_sha256, seed) VALUES ($1, $2, $3, $4)"
        " ON CONFLICT (project_id, key) DO UPDATE SET seed = k.seed"
        " RETURNING request_sha256 = $3 AS same, seed, status, response, upload_sha256",
        DB_TEXT(call->project_id.text), DB_BYTES(key, strlen(key)),
        DB_BYTES(request.bytes, sizeof request.bytes), DB_TEXT(call->seed.text));
    struct row row = FIRST_ROW(rows);
    if (!row_bool(row, "same"))
        return (*err = CONFLICT).code;
    call->upload_hash = call->body ? NULL : sha256_stream_new();
    (void)row_copy_bytes(row, "upload_sha256", &call->first_upload, sizeof call->first_upload);
    call->seed = id_from(row_text(row, "seed"));
    if (row_is_null(row, "status")) {
        call->idempotency_key = key;
        return 0;
    }
    AUTO_BYTES struct bytes response = row_bytes(row, "response");
    call->status = (int)row_int(row, "status");
    call->result = json_loadb((const char *)response.data, response.size, JSON_ALLOW_NUL, NULL);
    return call->result ? 0 : error_set(err, ERR_INTERNAL, "the remembered answer is damaged");
}

void idempotency_replay(void *arg) {
    struct call *call = arg;
    struct http_request *http = call->http;
    if (call->upload_hash) {
        size_t size = evbuffer_get_length(http->body);
        sha256_stream_add(call->upload_hash, evbuffer_pullup(http->body, -1), size);
        (void)evbuffer_drain(http->body, size);
    }
    if (!http->body_complete && http_client_gone(http)) {
        call_end(call);
    } else if (!http->body_complete) {
        http->on_body = http->on_gone = idempotency_replay;
        http_read_more(http);
    } else if (call->upload_hash && memcmp(sha256_stream_result(call->upload_hash).bytes, &call->first_upload,
                                           sizeof call->first_upload) != 0) {
        call_fail(call, &CONFLICT);
    } else {
        http_add_header(http, "Idempotency-Replayed", "true");
        call_answer_result(call);
    }
}

void idempotency_remember(struct db *db, const struct call *call, const char *answer) {
    struct sha256 upload = call->upload_hash ? sha256_stream_result(call->upload_hash) : (struct sha256){0};
    db_exec(db,
            "UPDATE idempotency_keys SET status = $3, response = $4, upload_sha256 = $5"
            " WHERE project_id = $1 AND key = $2 AND status IS NULL",
            DB_TEXT(call->project_id.text), DB_BYTES(call->idempotency_key, strlen(call->idempotency_key)),
            DB_INT(call->status), DB_BYTES(answer, strlen(answer)),
            DB_BYTES(call->upload_hash ? &upload : NULL, sizeof upload));
}

void idempotency_forget(struct db *db, const struct call *call, void *unused) {
    db_exec(db, "DELETE FROM idempotency_keys WHERE project_id = $1 AND key = $2 AND status IS NULL",
            DB_TEXT(call->project_id.text), DB_BYTES(call->idempotency_key, strlen(call->idempotency_key)));
}

static void delete_expired(struct db *db, void *ctx) {
    db_exec(db,
            "DELETE FROM idempotency_keys WHERE ctid = ANY (ARRAY("
            "  SELECT ctid FROM idempotency_keys WHERE created_at < now() - interval '24 h' LIMIT 20000))");
}

static void on_expiry_due(void *ctx) {
    db_run(delete_expired, NULL, NULL);
}

void idempotency_start_expiry(void) {
    static struct watch timer;
    on_expiry_due(NULL);
    watch_every(&timer, MINUTE_MS, on_expiry_due, NULL);
}
