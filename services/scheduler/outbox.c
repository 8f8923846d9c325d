#include "outbox.h"

#include <utlist.h>

#include "base/text.h"

/* Deleting in batches keeps those commits out of the way of the next step of the same request. */
enum {
    DELETE_AFTER_MS = 200
};

struct letter {
    int64_t id;
    struct subject subject;
    struct bytes payload;
    struct letter *prev, *next;
};

struct job {
    struct txn txn;
    txn_fn *work;
    done_fn *done;
    void *ctx;
};

/* Ids that JetStream has acknowledged, each followed by a comma. */
static struct evbuffer *delivered;
static struct watch delete_timer;

static void carry(struct txn *txn, int64_t id, const char *subject, struct bytes payload) {
    struct letter *letter = NEW(struct letter);
    *letter = (struct letter){.id = id, .subject = subject_of("%s", subject), .payload = payload};
    DL_APPEND(txn->letters, letter);
}

void outbox_add(struct txn *txn, const char *subject, const ProtobufCMessage *message) {
    struct bytes payload = pb_pack(message);
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "INSERT INTO outbox (subject, payload) VALUES ($1, $2) RETURNING id",
                 DB_TEXT(subject), DB_BYTES(payload.data, payload.size));
    carry(txn, row_int(FIRST_ROW(rows), "id"), subject, payload);
}

void outbox_retry(struct txn *txn) {
    AUTO_ROWS PGresult *rows =
        db_query(txn->db, "WITH due AS (UPDATE outbox SET sent_at = now() WHERE id IN ("
                          "    SELECT id FROM outbox WHERE sent_at < now() - interval '2 s'"
                          "    ORDER BY id LIMIT 256 FOR UPDATE SKIP LOCKED) RETURNING id, subject, payload)"
                          "SELECT * FROM due ORDER BY id");
    ROW_FOREACH (row, rows)
        carry(txn, row_int(row, "id"), row_text(row, "subject"), row_bytes(row, "payload"));
}

static void delete_rows(struct db *db, void *ids) {
    /* Losing this commit would only repeat the messages. */
    db_script(db, "SET LOCAL synchronous_commit = off");
    db_exec(db, "DELETE FROM outbox WHERE id = ANY ($1::bigint[])", DB_TEXT(ids));
}

static void on_deleted(void *ids, const struct error *err) {
    free(ids);
}

static void on_delete_due(void *ctx) {
    AUTO_BUFFER struct evbuffer *ids = TAKE(delivered);
    db_transact(
        delete_rows, on_deleted,
        xasprintf("{%.*s}", (int)evbuffer_get_length(ids) - 1, (const char *)evbuffer_pullup(ids, -1)));
}

static void on_stored(void *arg, const struct error *err) {
    AUTO_FREE struct letter *letter = arg;
    if (err)
        return;
    if (!delivered) {
        delivered = checked(evbuffer_new());
        watch_after(&delete_timer, DELETE_AFTER_MS, on_delete_due, NULL);
    }
    (void)evbuffer_add_printf(delivered, "%jd,", (intmax_t)letter->id);
}

static void work_in_transaction(struct db *db, void *arg) {
    struct job *job = arg;
    job->txn.db = db;
    job->work(&job->txn, job->ctx);
}

static void on_finished(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    struct letter *letter, *next;
    DL_FOREACH_SAFE (job->txn.letters, letter, next) {
        AUTO_BYTES struct bytes payload = letter->payload;
        if (err)
            free(letter);
        else
            bus_store(letter->subject.text, payload, on_stored, letter);
    }
    job->done(job->ctx, err);
}

void txn_run(txn_fn *work, done_fn *done, void *ctx) {
    db_transact(work_in_transaction, on_finished,
                xmemdup(&(struct job){.work = work, .done = done, .ctx = ctx}, sizeof(struct job)));
}
