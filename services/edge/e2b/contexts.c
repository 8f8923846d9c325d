/* The files of an E2B build's COPY steps. They are kept in the database, so that any edge can build with
 * them. */
#include "base/clock.h"
#include "handlers.h"
#include "port_headers.h"
#include "settings/settings.h"

#define ID_PREFIX "upl_"

enum {
    PART_BYTES = 1 << 20,
    HASH_MAX = 128
};

/* `id` is for the builder. */
static int offer(struct db *db, struct call *call, struct error *err) {
    const char *hash = call->parts.items[1];
    if (strlen(hash) > HASH_MAX)
        return error_set(err, ERR_INVALID_REQUEST, "the hash must be at most %d bytes", HASH_MAX);
    struct id id = id_new(ID_PREFIX);
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "WITH offered AS (INSERT INTO e2b_uploads (id, project_id, hash) VALUES ($1, $2, $3))"
        " UPDATE e2b_uploads SET expires_at = now() + $4 * interval '1 day' WHERE id = ("
        "  SELECT id FROM e2b_uploads WHERE project_id = $2 AND hash = $3 AND state = 'complete' ORDER BY position DESC LIMIT 1) RETURNING id",
        DB_TEXT(id.text), DB_TEXT(call->project_id.text), DB_TEXT(hash),
        DB_INT(setting_int("build.cache_days")));
    call->status = 201;
    call->result = json_pack(
        "{sb ss so}", "present", row_exists(FIRST_ROW(rows)), "id", row_text(FIRST_ROW(rows), "id"), "url",
        json_text(PATH("%s://%s/template-uploads/%s", request_is_https(call->http) ? "https" : "http",
                       http_header(call->http, "Host") ?: "", id.text)));
    return 0;
}

void e2b_offer_upload(struct call *call) {
    call_db(call, offer, call_answer_result);
}

struct receipt {
    struct evbuffer *part;
    int64_t number, size;
    bool is_last;
};

static void receipt_done(void *receipt) {
    evbuffer_free(((struct receipt *)receipt)->part);
}

static int claim(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "UPDATE e2b_uploads SET state = 'receiving', expires_at = now() + interval '10 min' WHERE id = $1 AND state = 'offered' AND expires_at > now() RETURNING id",
        DB_TEXT(call->parts.items[0]));
    return row_exists(FIRST_ROW(rows))
               ? 0
               : error_set(err, ERR_FORBIDDEN, "this URL is unknown, has expired or has been used");
}

/* The project's uploads share build.max_input_mib, and the one that was used longest ago makes room. */
static int make_room(struct db *db, const struct call *call, size_t size, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "WITH mine AS (UPDATE e2b_uploads SET size = size + $2, expires_at = now() + interval '10 min' WHERE id = $1 RETURNING project_id),"
        " standing AS (SELECT sum(size) + $2 > $3::bigint AS over FROM e2b_uploads JOIN mine USING (project_id)),"
        " gone AS (DELETE FROM e2b_uploads WHERE id = (SELECT id FROM e2b_uploads JOIN mine USING (project_id), standing"
        "  WHERE over AND state = 'complete' ORDER BY expires_at LIMIT 1) RETURNING id)"
        " SELECT over AND NOT EXISTS (SELECT FROM gone) AS is_full FROM standing",
        DB_TEXT(call->parts.items[0]), DB_INT(size), DB_INT(setting_int("build.max_input_mib") * MIB));
    return row_bool(FIRST_ROW(rows), "is_full")
               ? error_set(err, ERR_QUOTA_EXCEEDED,
                           "the project's unfinished uploads are more than build.max_input_mib")
               : 0;
}

static int store_part(struct db *db, struct call *call, struct error *err) {
    struct receipt *receipt = call->state;
    size_t size = evbuffer_get_length(receipt->part);
    if (make_room(db, call, size, err) < 0)
        return err->code;
    if (size)
        db_exec(db, "INSERT INTO e2b_upload_parts (upload_id, number, data) VALUES ($1, $2, $3)",
                DB_TEXT(call->parts.items[0]), DB_INT(receipt->number++),
                DB_BYTES(evbuffer_pullup(receipt->part, -1), size));
    if (receipt->is_last)
        db_exec(
            db,
            "UPDATE e2b_uploads SET state = 'complete', expires_at = now() + $2 * interval '1 day' WHERE id = $1",
            DB_TEXT(call->parts.items[0]), DB_INT(setting_int("build.cache_days")));
    return evbuffer_drain(receipt->part, size);
}

static task_fn on_body;

static void receive(struct call *call) {
    struct receipt *receipt = call->state;
    struct http_request *http = call->http;
    int64_t size = (int64_t)evbuffer_get_length(http->body), limit = setting_int("e2b.max_upload_mib");
    struct error err;
    http->on_body = http->on_gone = NULL;
    if (receipt->is_last) {
        call_answer(call, 200, json_object());
    } else if (MAX(receipt->size + size, http->content_length) > limit * (int64_t)MIB) {
        error_set(&err, ERR_INVALID_REQUEST, "the files are more than %jd MiB, which is e2b.max_upload_mib",
                  (intmax_t)limit);
        call_fail_as(call, 413, &err);
    } else if (size >= PART_BYTES || http->body_complete) {
        receipt->size += size;
        receipt->is_last = http->body_complete;
        (void)evbuffer_add_buffer(receipt->part, http->body);
        call_db(call, store_part, receive);
    } else if (http_client_gone(http)) {
        call_end(call);
    } else {
        http->on_body = http->on_gone = on_body;
        http->body_room = PART_BYTES;
        http_read_more(http);
    }
}

static void on_body(void *call) {
    receive(call);
}

void e2b_take_upload(struct call *call) {
    ((struct receipt *)call_state(call, sizeof(struct receipt), receipt_done))->part =
        checked(evbuffer_new());
    call_db(call, claim, receive);
}

static void part_done(void *part) {
    bytes_done(part);
}

static int select_part(struct db *db, struct call *call, struct error *err) {
    int64_t number = -1;
    (void)text_to_int(call->parts.items[1], 0, INT32_MAX, &number);
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT data FROM e2b_uploads LEFT JOIN e2b_upload_parts ON upload_id = id AND number = $3 WHERE id = $1 AND project_id = $2 AND state = 'complete'",
        DB_TEXT(call->parts.items[0]), DB_TEXT(call->project_id.text), DB_INT(number));
    *(struct bytes *)call->state = row_bytes(FIRST_ROW(rows), "data");
    return row_exists(FIRST_ROW(rows)) ? 0 : error_set(err, ERR_NOT_FOUND, "there is no such upload");
}

static void send_part(struct call *call) {
    const struct bytes *part = call->state;
    http_begin(call->http, 200, "application/octet-stream", (int64_t)part->size);
    http_write(call->http, part->data, part->size);
    call_end_response(call);
}

/* Past the last, a part is empty. */
void e2b_read_upload(struct call *call) {
    (void)call_state(call, sizeof(struct bytes), part_done);
    call_db(call, select_part, send_part);
}

static void delete_expired(struct db *db, void *ctx) {
    db_exec(db, "DELETE FROM e2b_uploads WHERE expires_at < now() AND state = 'offered'");
    db_exec(
        db,
        "DELETE FROM e2b_uploads WHERE id IN (SELECT id FROM e2b_uploads WHERE expires_at < now() LIMIT 20)");
    db_exec(db, "DELETE FROM e2b_builds WHERE created_at < now() - interval '30 days'");
}

static void on_expiry_due(void *ctx) {
    db_run(delete_expired, NULL, NULL);
}

void e2b_start_expiry(void) {
    static struct watch timer;
    watch_every(&timer, MINUTE_MS, on_expiry_due, NULL);
}
