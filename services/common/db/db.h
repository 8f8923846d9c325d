/*
 * PostgreSQL. Work runs on a worker that has a connection of its own, as straight-line code.
 *
 * The first failure sticks: later queries do nothing and give no rows, and the work as a whole
 * fails with that error. So work checks no query, but must have no effect outside the database
 * and its own context.
 */
#pragma once

#include <libpq-fe.h>

#include "base/loop.h"
#include "base/pb.h"

struct db;
typedef void db_work_fn(struct db *db, void *ctx);

/* `done` runs on the loop, later and exactly once; with -EAGAIN if a retry may succeed. */
void db_run(db_work_fn *work, done_fn *done, void *ctx);
/* The same inside one transaction, which has committed if `done` gets no error. */
void db_transact(db_work_fn *work, done_fn *done, void *ctx);
/* db_transact(), again and again for as long as it fails with -EAGAIN. One at a time: it is for starting up.
 */
void db_transact_patiently(db_work_fn *work, done_fn *done);
/* A transaction on this thread, for one-off jobs. It has no time limit. */
int db_transact_now(db_work_fn *work, void *ctx, struct error *err);

/* No work waits or runs. */
bool db_is_quiet(void);
/* A probe_fn of service/monitor.h: whether the database answers. */
void db_probe(struct evbuffer *unused, done_fn *done, void *ctx);

/* Fails the work, unless it has failed already. */
void db_fail(struct db *db, const struct error *err);

struct db_param {
    const void *data; /* NULL is SQL's NULL, unless `is_number` */
    size_t size;
    int64_t number;
    bool is_number, is_binary;
};
#define DB_TEXT(text) ((struct db_param){.data = (text)})
#define DB_INT(value) ((struct db_param){.number = (int64_t)(value), .is_number = true})
#define DB_BOOL(value) DB_TEXT((value) ? "t" : "f")
#define DB_BYTES(bytes, count) ((struct db_param){.data = (bytes), .size = (count), .is_binary = true})

/* `sql` must be a literal: it is prepared once per connection, and known by its address. */
#define DB_PARAMS(...)                                                                                       \
    (struct db_param[]){{0}, __VA_ARGS__} + 1, COUNT(((struct db_param[]){{0}, __VA_ARGS__})) - 1
#define db_query(db, sql, ...) db_query_list(db, "" sql, DB_PARAMS(__VA_ARGS__))
PGresult *db_query_list(struct db *db, const char *sql, const struct db_param *params, size_t count);
/* These may be put off until the next query or the commit: see db_batch(). *result is set by then, unless the
 * work fails. */
#define db_query_later(db, result, sql, ...) db_query_later_list(db, result, "" sql, DB_PARAMS(__VA_ARGS__))
#define db_exec(db, ...) db_query_later(db, NULL, __VA_ARGS__)
void db_query_later_list(struct db *db, PGresult **result, const char *sql, const struct db_param *params,
                         size_t count);
/*
 * For the rest of this transaction, statements whose result is not awaited travel with the next one that is,
 * which saves a round trip each. They still run in order. Not for work that takes a lock in order to do
 * something outside the database.
 */
void db_batch(struct db *db);
/* Commits the transaction so far, which releases its locks, and begins another for the rest of the work. */
void db_commit_and_continue(struct db *db);
/* Any number of statements, with no parameters. */
void db_script(struct db *db, const char *sql);

/* A result may be NULL, which has no rows. A row that is not there reads as NULLs. */
DEFINE_CLEANUP(PGresult, PQclear)
#define AUTO_ROWS AUTO(PQclear_at)
struct row {
    const PGresult *rows;
    int index;
};
#define FIRST_ROW(result) ((struct row){result, 0})
#define ROW_FOREACH(row, result) for (struct row row = FIRST_ROW(result); row_exists(row); row.index++)
bool row_exists(struct row row);
bool row_is_null(struct row row, const char *column);
/* NULL reads as "", 0, false and no bytes. Text lasts as long as the result. */
char *row_text(struct row row, const char *column);
int64_t row_int(struct row row, const char *column);
bool row_bool(struct row row, const char *column);
struct bytes row_bytes(struct row row, const char *column);
/* The message in a column of bytes, for the caller to free; NULL if the column is. */
void *row_message(struct row row, const char *column, const ProtobufCMessageDescriptor *type);
/* False unless the value has exactly that size. */
bool row_copy_bytes(struct row row, const char *column, void *out, size_t size);
