#include "db/db.h"

#include "base/log.h"
#include "base/workers.h"
#include "settings/settings.h"

enum {
    PARAMS_MAX = 32,
    NAME_SIZE = 24,
    PENDING_MAX = 64,
    WAITING_MAX = 8192,
    RETRY_MS = 200
};

struct db {
    PGconn *connection;
    /* Statements are literals, so the program's text bounds this. */
    const char **prepared;
    size_t prepared_count;
    /* Where the results go of the statements in libpq's pipeline. */
    PGresult **pending[PENDING_MAX];
    size_t pending_count;
    bool batches;
    struct error err;
};

struct job {
    db_work_fn *work;
    done_fn *done;
    void *ctx;
    bool transaction;
};

void db_fail(struct db *db, const struct error *err) {
    if (db->err.code == 0)
        db->err = *err;
}

/* Keeps a good result; turns a bad one into the sticky error. */
static PGresult *check(struct db *db, PGresult *result) {
    if (PQresultStatus(result) == PGRES_COMMAND_OK || PQresultStatus(result) == PGRES_TUPLES_OK)
        return result;
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *text = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY) ?: PQerrorMessage(db->connection);
    /* The classes of connection, rollback, resource, lock and shutdown errors. */
    bool transient =
        !state || skip_prefix(state, "08") || skip_prefix(state, "40") || skip_prefix(state, "5");
    error_set(&db->err, transient ? -EAGAIN : -EIO, "database: %.*s", (int)strcspn(text, "\n"), text);
    PQclear(result);
    return NULL;
}

static void on_notice(void *ctx, const char *message) {
    log_debug("database: %s", message);
}

static void connect_if_needed(struct db *db, const char *options) {
    /* Reading notices a server that has gone since the last job: first its goodbye, then the end. */
    if (db->connection && PQconsumeInput(db->connection) && PQconsumeInput(db->connection) &&
        PQstatus(db->connection) == CONNECTION_OK)
        return;
    PQfinish(db->connection);
    db->prepared_count = 0;
    /* database.url comes last, so that it may override the rest. */
    const char *keys[] = {"connect_timeout", "tcp_user_timeout", "keepalives_idle", "keepalives_interval",
                          "client_encoding", "options",          "dbname",          NULL};
    const char *values[] = {"5", "15000", "5", "5", "UTF8", options, setting_text("database.url"), NULL};
    db->connection = checked(PQconnectdbParams(keys, values, true));
    (void)PQsetNoticeProcessor(db->connection, on_notice, NULL);
    if (PQstatus(db->connection) != CONNECTION_OK)
        (void)check(db, NULL);
}

static void settle(struct db *db) {
    size_t count = TAKE_AS(db->pending_count, 0);
    if (!count)
        return;
    (void)PQpipelineSync(db->connection);
    for (size_t i = 0; i < count; i++) {
        AUTO_ROWS PGresult *result = PQgetResult(db->connection);
        /* Those after a failure were passed over. */
        if (db->err.code == 0 && (result = check(db, TAKE(result))) && db->pending[i])
            *db->pending[i] = TAKE(result);
        PQclear(PQgetResult(db->connection));
    }
    PQclear(PQgetResult(db->connection));
    if (!PQexitPipelineMode(db->connection)) {
        db_fail(db, &(struct error){-EAGAIN, "database: the connection has broken"});
        PQfinish(TAKE(db->connection));
    }
}

void db_script(struct db *db, const char *sql) {
    settle(db);
    if (db->err.code == 0)
        PQclear(check(db, PQexec(db->connection, sql)));
}

static void prepare(struct db *db, const char *sql, char name[NAME_SIZE]) {
    size_t index = 0;
    while (index < db->prepared_count && db->prepared[index] != sql)
        index++;
    text_format(name, NAME_SIZE, "s%zu", index);
    if (index < db->prepared_count)
        return;
    settle(db);
    AUTO_ROWS PGresult *prepared =
        db->err.code == 0 ? check(db, PQprepare(db->connection, name, sql, 0, NULL)) : NULL;
    if (!prepared)
        return;
    db->prepared = xrealloc(db->prepared, db->prepared_count + 1, sizeof *db->prepared);
    db->prepared[db->prepared_count++] = sql;
}

static void enqueue(struct db *db, PGresult **result, const char *sql, const struct db_param *params,
                    size_t count) {
    assert(count <= PARAMS_MAX);
    char name[NAME_SIZE], numbers[PARAMS_MAX][24];
    if (db->pending_count == PENDING_MAX)
        settle(db);
    prepare(db, sql, name);
    if (db->err.code < 0)
        return;
    const char *values[PARAMS_MAX];
    int sizes[PARAMS_MAX], binary[PARAMS_MAX];
    for (size_t i = 0; i < count; i++) {
        if (params[i].is_number)
            FORMAT(numbers[i], "%jd", (intmax_t)params[i].number);
        values[i] = params[i].is_number ? numbers[i] : params[i].data;
        sizes[i] = (int)params[i].size;
        binary[i] = params[i].is_binary;
    }
    db->pending[db->pending_count++] = result;
    if (!PQenterPipelineMode(db->connection) ||
        !PQsendQueryPrepared(db->connection, name, (int)count, values, sizes, binary, 0))
        (void)check(db, NULL);
}

void db_batch(struct db *db) {
    db->batches = true;
}

void db_query_later_list(struct db *db, PGresult **result, const char *sql, const struct db_param *params,
                         size_t count) {
    enqueue(db, result, sql, params, count);
    if (!db->batches)
        settle(db);
}

PGresult *db_query_list(struct db *db, const char *sql, const struct db_param *params, size_t count) {
    PGresult *result = NULL;
    enqueue(db, &result, sql, params, count);
    settle(db);
    return result;
}

void db_commit_and_continue(struct db *db) {
    enqueue(db, NULL, "COMMIT AND CHAIN", NULL, 0);
    settle(db);
}

static int perform(struct db *db, const struct job *job, const char *options, struct error *err) {
    db->err.code = 0;
    db->batches = false;
    connect_if_needed(db, options);
    if (job->transaction)
        enqueue(db, NULL, "BEGIN", NULL, 0);
    if (db->err.code == 0)
        job->work(db, job->ctx);
    if (job->transaction)
        enqueue(db, NULL, "COMMIT", NULL, 0);
    settle(db);
    if (db->err.code == 0)
        return 0;
    if (db->connection && PQtransactionStatus(db->connection) != PQTRANS_IDLE)
        PQclear(PQexec(db->connection, "ROLLBACK"));
    *err = db->err;
    return err->code;
}

static int work_in_thread(void *job, struct error *err) {
    static _Thread_local struct db db;
    /* A plan is kept, and one that was made while a table was small would go on reading all of it. */
    return perform(
        &db, job,
        "-c statement_timeout=10s -c idle_in_transaction_session_timeout=10s -c enable_seqscan=off -c jit=off",
        err);
}

static size_t open_jobs;

bool db_is_quiet(void) {
    return open_jobs == 0;
}

static void on_done(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    open_jobs--;
    if (job->done)
        job->done(job->ctx, err);
}

static void submit(struct job job) {
    static struct workers *workers;
    workers = workers ?: workers_new(setting_int("database.connections"), WAITING_MAX);
    open_jobs++;
    workers_run(workers, work_in_thread, on_done, xmemdup(&job, sizeof job));
}

void db_run(db_work_fn *work, done_fn *done, void *ctx) {
    submit((struct job){work, done, ctx, false});
}

void db_transact(db_work_fn *work, done_fn *done, void *ctx) {
    submit((struct job){work, done, ctx, true});
}

static void do_nothing(struct db *db, void *ctx) {
    db_exec(db, "SELECT 1");
}

void db_probe(struct evbuffer *unused, done_fn *done, void *ctx) {
    db_run(do_nothing, done, ctx);
}

static struct job patient;
static done_fn on_patient_done;

static void try_patient(void *ctx) {
    submit((struct job){patient.work, on_patient_done, NULL, true});
}

static void on_patient_done(void *ctx, const struct error *err) {
    static struct watch retry;
    if (!err || err->code != -EAGAIN) {
        patient.done(NULL, err);
        return;
    }
    log_warning("%s", err->message);
    watch_after(&retry, RETRY_MS, try_patient, NULL);
}

void db_transact_patiently(db_work_fn *work, done_fn *done) {
    patient = (struct job){.work = work, .done = done};
    try_patient(NULL);
}

int db_transact_now(db_work_fn *work, void *ctx, struct error *err) {
    struct db db = {0};
    int r = perform(&db, &(struct job){.work = work, .ctx = ctx, .transaction = true}, "", err);
    PQfinish(db.connection);
    free(db.prepared);
    return r;
}

bool row_exists(struct row row) {
    return row.index < PQntuples(row.rows);
}

static int column_number(struct row row, const char *column) {
    int number = PQfnumber(row.rows, column);
    assert(number >= 0);
    return number;
}

bool row_is_null(struct row row, const char *column) {
    return !row_exists(row) || PQgetisnull(row.rows, row.index, column_number(row, column));
}

char *row_text(struct row row, const char *column) {
    return row_exists(row) ? PQgetvalue(row.rows, row.index, column_number(row, column)) : "";
}

int64_t row_int(struct row row, const char *column) {
    return strtoll(row_text(row, column), NULL, 10);
}

bool row_bool(struct row row, const char *column) {
    return *row_text(row, column) == 't';
}

struct bytes row_bytes(struct row row, const char *column) {
    struct bytes bytes = {0};
    if (!row_is_null(row, column))
        bytes.data = checked(PQunescapeBytea((const uint8_t *)row_text(row, column), &bytes.size));
    return bytes;
}

bool row_copy_bytes(struct row row, const char *column, void *out, size_t size) {
    AUTO_BYTES struct bytes bytes = row_bytes(row, column);
    if (!bytes.data || bytes.size != size)
        return false;
    memcpy(out, bytes.data, size);
    explicit_bzero(bytes.data, size);
    return true;
}

void *row_message(struct row row, const char *column, const ProtobufCMessageDescriptor *type) {
    AUTO_BYTES struct bytes packed = row_bytes(row, column);
    return packed.data ? pb_unpack(type, packed.data, packed.size) : NULL;
}
