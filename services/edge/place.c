#include "place.h"

#include <uthash.h>
#include <utlist.h>

#include "base/clock.h"
#include "command.h"
#include "db/operation.h"
#include "e2b/settings.h"
#include "guest.h"
#include "process_json.h"
#include "routes.h"

enum {
    TICK_MS = 1000,
    /* A large sandbox that must first be downloaded may take longer. Its wake goes on, for the retry. */
    WAIT_MS = 120000,
    /* For a call that is under way, and so is not simply retried. A drain may wait minutes for room. */
    AWAY_MS = 600000,
    WAKE_ACCEPT_MS = 10000
};

struct place {
    struct id id;
    struct whereabouts at;
    /* It sleeps only in the record, so nothing excuses a stream's silence. */
    bool is_lost;
    /* It was last seen at this version with no operation under way or waiting; or 0. */
    uint64_t settled_version;
    struct call *calls;
    struct waiter waiter;
    struct watch timer, soon;

    /* The wake that this edge has asked for, until it has ended; and why the last one failed. */
    struct id wake_id;
    int64_t wake_asked_at;
    bool wake_accepted;
    struct error wake_failure;

    /* A worker's. */
    bool looking;
    struct id looked_for;
    struct whereabouts found;
    bool found_lost, found_settled;
    Berth__Operation *found_wake;
    UT_hash_handle hh;
};

static struct place *places;

static void review(void *arg);

static void review_soon(struct place *place) {
    watch_after(&place->soon, 0, review, place);
}

static void learn(struct place *place, const struct whereabouts *at) {
    if (at->version <= place->at.version)
        return;
    place->at = *at;
    review_soon(place);
}

static void learn_of_wake(struct place *place, const Berth__Operation *operation) {
    if (!operation || !streq(operation->id, place->wake_id.text))
        return;
    place->wake_accepted = true;
    if (!operation->completed_at)
        return;
    place->wake_id = id_from("");
    if (operation->error) {
        error_from_wire(&place->wake_failure, operation->error);
        error_wrap(&place->wake_failure, "cannot wake the sandbox");
    }
    review_soon(place);
}

static void look_in_thread(struct db *db, void *arg) {
    struct place *place = arg;
    /* The wake first, so that the state is not older than its end. */
    AUTO_ROWS PGresult *wake =
        !*place->looked_for.text ? NULL
                                 : db_query(db, "SELECT " OPERATION_COLUMNS " FROM operations WHERE id = $1",
                                            DB_TEXT(place->looked_for.text));
    AUTO_ROWS PGresult *rows =
        db_query(db,
                 "SELECT " WHEREABOUTS_COLUMNS ", lost_state, operation_id IS NULL AND queued = 0 AS settled"
                 " FROM sandboxes s WHERE id = $1",
                 DB_TEXT(place->id.text));
    place->found_wake = operation_from_row(FIRST_ROW(wake));
    place->found_lost = !row_is_null(FIRST_ROW(rows), "lost_state");
    place->found_settled = row_bool(FIRST_ROW(rows), "settled");
    place->found = whereabouts_from_row(FIRST_ROW(rows));
}

static void on_looked(void *arg, const struct error *err) {
    struct place *place = arg;
    AUTO_PB Berth__Operation *wake = TAKE(place->found_wake);
    place->looking = false;
    if (!err) {
        place->is_lost = place->found_lost;
        place->settled_version = place->found_settled ? place->found.version : 0;
        learn(place, &place->found);
        learn_of_wake(place, wake);
    }
    review_soon(place);
}

static void look(struct place *place) {
    if (TAKE_AS(place->looking, true))
        return;
    place->looked_for = place->wake_id;
    db_run(look_in_thread, on_looked, place);
}

static void on_event(void *arg, const Berth__Event *event) {
    struct place *place = arg;
    struct whereabouts at = {event->state, id_from(event->node_id), event->generation,
                             event->epoch, event->version,          event->auto_wake};
    if (event->operation && event->operation->error)
        FORMAT(at.failure, "%s", event->operation->error->message);
    learn(place, &at);
    learn_of_wake(place, event->operation);
}

static void ask_wake(struct place *place) {
    if (!*place->wake_id.text) {
        place->wake_id = id_new("op_");
        place->wake_asked_at = clock_now();
        place->wake_accepted = false;
    }
    Berth__WakeSandbox wake = BERTH__WAKE_SANDBOX__INIT;
    wake.sandbox_id = place->id.text;
    wake.automatic = true;
    Berth__Command *command = COMMAND(WAKE, wake, &wake);
    command->id = place->wake_id.text;
    command->accept_by = place->wake_asked_at + WAKE_ACCEPT_MS * INT64_C(1000);
    command_send(place->calls, command);
}

static void on_tick(void *arg) {
    struct place *place = arg;
    bool doubtful = place->at.state != STATE(RUNNING);
    struct call *call;
    DL_FOREACH2 (place->calls, call, place_next) {
        if (call->stream && place->at.state != STATE(RUNNING) && !place->is_lost)
            stream_excuse(call->stream);
        doubtful |= call->stream && stream_silent(call->stream);
    }
    if (*place->wake_id.text && !place->wake_accepted && place->calls) {
        if (clock_now() - place->wake_asked_at < (WAKE_ACCEPT_MS + 2 * TICK_MS) * INT64_C(1000)) {
            ask_wake(place);
        } else {
            place->wake_id = id_from("");
            error_set(&place->wake_failure, ERR_SERVICE_UNAVAILABLE,
                      "no scheduler took the request to wake the sandbox");
        }
    }
    if (doubtful)
        look(place);
    review_soon(place);
}

static bool awaits_answer(const struct call *call) {
    return call->stream && !call->listens;
}

/* Whether the call needs the guest to run, rather than only to hear from it when it does. */
static bool presses(const struct place *place, const struct call *call) {
    /* A stop ends these, whatever comes after it. */
    if (place->at.state == STATE(STOPPING) && (!call->placed || *call->process_id.text))
        return false;
    return call->placed || call->has_news || awaits_answer(call);
}

static int find_obstacle(const struct place *place, const struct call *call, struct error *err) {
    Berth__State state = place->at.state;
    if (state == STATE(DELETING) || state == STATE(DELETED))
        return error_set(err, ERR_NOT_FOUND, "the sandbox was deleted");
    if (!call->placed && call->sandbox.epoch != place->at.epoch)
        return error_set(err, ERR_FAILED_PRECONDITION,
                         "the sandbox was stopped or rolled back, or has crashed");
    if (*call->process_id.text && process_epoch(&call->process_id) != place->at.epoch)
        return error_set(err, ERR_NOT_FOUND,
                         "the sandbox was stopped, rolled back or has crashed since that process began");
    /* One that is under way outlasts a sleep whose wake has been ordered already, as in a drain. */
    bool stranded = call->placed || (awaits_answer(call) && place->settled_version == place->at.version);
    /* Anyone may be calling a port, and the cause can quote the guest. */
    bool tells_why = *place->at.failure &&
                     (!(call->route->flags & ROUTE_PORT) || (call->e2b && call->port == INTERPRETER_PORT));
    if (state == STATE(FAILED))
        return error_set(err, ERR_FAILED_PRECONDITION, "the sandbox is failed, not running%s%s",
                         tells_why ? ": " : "", tells_why ? place->at.failure : "");
    if (lifecycle_sleeps(state) && stranded && (!place->at.auto_wake || call_is_passive(call)))
        return error_set(err, ERR_FAILED_PRECONDITION, "the sandbox is %s, not running%s", STATE_NAME(state),
                         place->at.auto_wake ? "" : ", and auto_wake is off");
    if (state != STATE(RUNNING) && (call->placed || awaits_answer(call)) &&
        (clock_monotonic_ms() > call->placed_by || (call->http && http_client_gone(call->http))))
        return error_set(err, ERR_SERVICE_UNAVAILABLE, "the sandbox is still %s", STATE_NAME(state));
    if (state != STATE(RUNNING) && presses(place, call) && place->wake_failure.code < 0)
        return (*err = place->wake_failure).code;
    return 0;
}

/* Only a call that waits or has a stream can be disturbed: any other may be with a worker. This may end it.
 */
static void attend(struct place *place, struct call *call) {
    struct error err;
    if (!call->placed && !call->stream)
        return;
    if (find_obstacle(place, call, &err) < 0) {
        call->unplaced = true;
        call->sandbox.state = place->at.state;
        (TAKE(call->placed) ? call_fail : guest_fail)(call, &err);
        return;
    }
    bool was_away = call->sandbox.state != STATE(RUNNING) || call->sandbox.generation != place->at.generation;
    call->sandbox = place->at;
    if (place->at.state != STATE(RUNNING))
        return;
    call->has_news = false;
    call->placed_by = clock_monotonic_ms() + AWAY_MS;
    if (call->placed)
        TAKE(call->placed)(call);
    else if (was_away)
        stream_resync(call->stream);
}

static void review(void *arg) {
    struct place *place = arg;
    struct call *call, *next;
    DL_FOREACH_SAFE2 (place->calls, call, next, place_next)
        attend(place, call);
    place->wake_failure.code = 0;
    bool pressed = false;
    DL_FOREACH2 (place->calls, call, place_next)
        pressed |= presses(place, call) && !call_is_passive(call);
    if (pressed && lifecycle_sleeps(place->at.state) && place->at.auto_wake && !*place->wake_id.text)
        ask_wake(place);
    if (place->calls || place->looking)
        return;
    HASH_DEL(places, place);
    waiter_stop(&place->waiter);
    watch_stop(&place->timer);
    watch_stop(&place->soon);
    free(place);
}

void place_await(struct call *call, call_fn *next) {
    struct place *place;
    HASH_FIND_STR(places, call->sandbox_id.text, place);
    if (!place) {
        place = NEW(struct place);
        *place = (struct place){.id = call->sandbox_id, .at = call->sandbox};
        HASH_ADD_STR(places, id.text, place);
        waiter_start(&place->waiter, place->id.text, on_event, place);
        watch_every(&place->timer, TICK_MS, on_tick, place);
    }
    learn(place, &call->sandbox);
    call->place = place;
    call->placed = next;
    /* E2B's create may have answered during a pull, and its clients do not try again. */
    call->placed_by =
        clock_monotonic_ms() + (call->e2b && place->at.state == STATE(CREATING) ? AWAY_MS : WAIT_MS);
    DL_APPEND2(place->calls, call, place_prev, place_next);
    /* An event may have come between the call's look at the record and now. */
    if (place->at.state != STATE(RUNNING))
        look(place);
    attend(place, call);
}

void place_note_sent(struct call *call) {
    if (!call->place || !lifecycle_sleeps(call->place->at.state))
        return;
    call->has_news = true;
    review_soon(call->place);
}

void place_leave(struct call *call) {
    struct place *place = TAKE(call->place);
    if (!place)
        return;
    DL_DELETE2(place->calls, call, place_prev, place_next);
    if (!place->calls)
        review_soon(place);
}
