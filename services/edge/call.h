/*
 * One API request, from its headers to its answer.
 *
 * A handler ends the call with call_answer(), call_fail() or call_end(), which free it with its
 * timer, its wait, its guest stream and its state. A call is never ended while a worker has it.
 */
#pragma once

#include "base/id.h"
#include "crypto/crypto.h"
#include "db/db.h"
#include "events.h"
#include "http/server.h"
#include "http/url.h"
#include "model/lifecycle.h"
#include "model/wire_error.h"
#include "json/json.h"

/* Only E2B's routes have it. */
#define ERR_UNSUPPORTED (-ENOSYS)

/* Of what the edge holds for clients that have yet to read it. */
#define OUTPUT_HELD_MAX (1024 * MIB)

struct call;
typedef void call_fn(struct call *call);
/* On a worker. It refuses the request by failing, and leaves what it finds in the call. */
typedef int call_db_fn(struct db *db, struct call *call, struct error *err);

/* Where a sandbox is, as of one version of its row. */
struct whereabouts {
    Berth__State state;
    struct id node_id;
    uint64_t generation, epoch, version;
    bool auto_wake;
    /* Why it has failed, if it has and that is known. */
    char failure[400];
};
/* Of the sandbox `s`. */
#define WHEREABOUTS_COLUMNS                                                                                  \
    "s.state, s.node_id, s.generation, s.epoch, s.version, s.policy, s.failure_message"
struct whereabouts whereabouts_from_row(struct row row);

/* In the order of ROLE_NAMES. A caller that has no key acts as a member. */
enum role {
    ROLE_MEMBER,
    ROLE_ADMIN,
    ROLE_READ_ONLY
};
#define ROLE_NAMES "member admin read-only"

struct call {
    struct http_request *http;
    const struct route *route;
    /* The key or token that was presented. */
    char *credential;
    int64_t began_at;
    struct id request_id;
    struct query query;
    /* The request's JSON object; empty if it had no body. */
    json_t *body;
    /* Of its text. It counts until the call ends, since a handler may keep what it decodes. */
    size_t body_size;

    /* From the path. A session's id gives both a sandbox and a process. */
    struct id path_id, sandbox_id, process_id;
    /* The part of that which the guest knows. */
    struct id guest_id;
    int port;
    /* The sandbox and port come from the Host header instead. */
    bool by_host;
    /* What follows the part of the path that the route names. */
    const char *path_rest;
    /* Of an E2B route: what its pattern's stars stand for, decoded. */
    struct strings parts;

    /* Who is calling. */
    struct id organization_id, project_id, key_id;
    enum role role;
    /* It is part of a request that has been counted against the organization's rate. */
    bool counted;
    /* The code that it has failed with, or 0; and its row in the audit log, or 0. */
    int failure;
    int64_t mutation;
    /* For a 429 or 503 that will last longer than a second. */
    int64_t retry_after_s;

    /* Where the sandbox was when the call looked, or where its place last had it. */
    struct whereabouts sandbox;
    /* An object of the variables that its credentials name, with their placeholders; or NULL. */
    json_t *placeholders;
    /* See e2b/settings.h; NULL if it has none. */
    json_t *e2b;
    /* Its failure concerns the sandbox as a whole, and is no answer of the guest's. */
    bool unplaced;
    /* See place.h. `placed` is what the call will do once the sandbox runs, which it waits for until
     * `placed_by`. */
    struct place *place;
    struct call *place_prev, *place_next;
    call_fn *placed;
    int64_t placed_by;
    /* It has sent something since the sandbox fell asleep. */
    bool has_news;
    /* It has become a stream that is owed no answer, and sleeps when its sandbox does. */
    bool listens;

    /* Random, and the same for every attempt with one Idempotency-Key. New ids are made from it. */
    struct id seed;
    /* Set while the answer is to be remembered. */
    const char *idempotency_key;
    /* With a key, a streamed body's hash so far, and what it came to the first time. */
    struct sha256_stream *upload_hash;
    struct sha256 first_upload;

    /* The answer, for a worker to fill in. */
    int status;
    json_t *result;

    struct watch timer, gone;
    struct waiter waiter;
    struct stream *stream;
    const struct guest_handler *guest_handler;

    /* How a call fails that has left HTTP, or has another shape of error. `status` is set. */
    void (*fail)(struct call *call, const struct error *err);
    /* For a call that the edge makes of itself: is told of its end, when `result` has any answer. */
    call_fn *on_end;
    void *maker;
    /* The handler's own. */
    void *state;
    task_fn *state_done;
};

struct call *call_new(struct http_request *http);
/* Zeroed memory that goes with the call. `done`, which may be NULL, first releases what it holds. */
void *call_state(struct call *call, size_t size, task_fn *done);
void call_drop_state(struct call *call);
/* Sets `body_size`, and returns the sum of all calls'. */
size_t call_count_body(struct call *call, size_t size);

/* Whether it is no activity of its sandbox's, and must not wake that. */
bool call_is_passive(const struct call *call);
/* Whether it asks for a change. One that leads into a port is the guest's business. */
bool call_mutates(const struct call *call);

/* Then calls `next`, or fails the call. */
void call_db(struct call *call, call_db_fn *work, call_fn *next);

/* Takes `body` over. */
void call_answer(struct call *call, int status, json_t *body);
/* With the status and result that a worker left. */
void call_answer_result(struct call *call);
void call_answer_ok(struct call *call);
void call_fail(struct call *call, const struct error *err);
void call_failf(struct call *call, int code, const char *format, ...) PRINTF(3, 4);
/* With another status than the code's own. */
void call_fail_as(struct call *call, int status, const struct error *err);
/* Ends a response that was begun with http_begin(), and the call. */
void call_end_response(struct call *call);
/* For a call that has dealt with `http` itself, and set it to NULL; otherwise the connection is broken. */
void call_end(void *call);

/* {code, message, retryable}. */
json_t *error_json(const struct error *err);
int error_status(const struct error *err);
