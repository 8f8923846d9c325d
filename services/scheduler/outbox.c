#include "outbox.h"

#include <utlist.h>

#include "base/log.h"
#include "base/text.h"
#include "observe.h"

/* Deleting in batches keeps those commits out of the way of the next step of the same request. */
enum {
    DELETE_AFTER_MS = 200
};

struct letter {
    /* A new one has no id until its transaction has ended; `row` then has it. */
    int64_t id;
    PGresult *row;
    struct subject subject;
    struct bytes payload;
    /* Of an event. */
    struct id project_id, sandbox_id;
    Berth__Operation *ended;
    struct letter *prev, *next;
};

struct follow_up {
    struct id id; /* first, so that it is the context */
    txn_fn *work;
    struct follow_up *next;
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

static struct letter *carry(struct txn *txn, int64_t id, const char *subject, struct bytes payload) {
    struct letter *letter = NEW(struct letter);
    *letter = (struct letter){.id = id, .subject = subject_of("%s", subject), .payload = payload};
    DL_APPEND(txn->letters, letter);
    return letter;
}

void outbox_add(struct txn *txn, const char *subject, const ProtobufCMessage *message) {
    (void)carry(txn, 0, subject, pb_pack(message));
}

void outbox_add_event(struct txn *txn, const char *subject, const Berth__Event *event) {
    struct letter *letter = carry(txn, 0, subject, pb_pack(&event->base));
    letter->project_id = id_from(event->project_id);
    letter->sandbox_id = id_from(event->sandbox_id);
    if (event->operation && event->operation->completed_at) {
        Berth__Operation brief = *event->operation;
        brief.exec_result = NULL;
        letter->ended = pb_copy(&brief.base);
    }
}

/* After all else, so that whoever holds the lock of event_add() waits for no other. */
static void write_letters(struct txn *txn, bool will_send) {
    struct letter *letter;
    DL_FOREACH (txn->letters, letter) {
        if (letter->id)
            continue;
        db_query_later(
            txn->db, &letter->row,
            "INSERT INTO outbox (subject, payload, sent_at) VALUES ($1, $2, CASE WHEN $5 THEN now() ELSE '-infinity' END)"
            " RETURNING id, CASE WHEN $3 <> '' THEN event_add($3, $4, $2) END",
            DB_TEXT(letter->subject.text), DB_BYTES(letter->payload.data, letter->payload.size),
            DB_TEXT(letter->project_id.text), DB_TEXT(letter->sandbox_id.text), DB_BOOL(will_send));
    }
}

void txn_follow_up(struct txn *txn, txn_fn *work, const char *id) {
    txn->follow_ups =
        xmemdup(&(struct follow_up){id_from(id), work, txn->follow_ups}, sizeof(struct follow_up));
}

void txn_on_failure(struct txn *txn, txn_fn *work, const char *id) {
    free(txn->remedy);
    txn->remedy = xmemdup(&(struct follow_up){id_from(id), work}, sizeof(struct follow_up));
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
    db_batch(db);
    db_exec(db, "SET LOCAL synchronous_commit = off");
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
    db_batch(db);
    job->work(&job->txn, job->ctx);
    write_letters(&job->txn, job->done);
}

static void on_followed_up(void *follow_up, const struct error *err) {
    if (err)
        log_warning("%s: %s", ((struct follow_up *)follow_up)->id.text, err->message);
    free(follow_up);
}

static void follow(struct follow_up *list, bool runs) {
    for (struct follow_up *follow_up; (follow_up = list);) {
        list = follow_up->next;
        if (runs)
            txn_run(follow_up->work, on_followed_up, follow_up);
        else
            free(follow_up);
    }
}

static void wind_up(struct txn *txn, bool sends) {
    struct letter *letter, *next;
    DL_FOREACH_SAFE (txn->letters, letter, next) {
        AUTO_BYTES struct bytes payload = letter->payload;
        AUTO_PB Berth__Operation *ended = letter->ended;
        AUTO_ROWS PGresult *row = letter->row;
        letter->id = letter->id ?: row_int(FIRST_ROW(row), "id");
        if (sends && ended)
            observe_end(ended);
        if (sends)
            bus_store(letter->subject.text, payload, on_stored, letter);
        else
            free(letter);
    }
    follow(TAKE(txn->follow_ups), sends);
}

static void on_finished(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    wind_up(&job->txn, !err);
    follow(job->txn.remedy, err && err->code != -EAGAIN);
    job->done(job->ctx, err);
}

int txn_run_now(txn_fn *work, void *ctx, struct error *err) {
    struct job job = {.work = work, .ctx = ctx};
    int r = db_transact_now(work_in_transaction, &job, err);
    wind_up(&job.txn, false);
    follow(job.txn.remedy, false);
    return r;
}

void txn_run(txn_fn *work, done_fn *done, void *ctx) {
    db_transact(work_in_transaction, on_finished,
                xmemdup(&(struct job){.work = work, .done = done, .ctx = ctx}, sizeof(struct job)));
}
