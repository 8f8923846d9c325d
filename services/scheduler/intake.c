#include "intake.h"

#include <uthash.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "commands.h"
#include "keys.h"
#include "model/wire_error.h"
#include "observe.h"
#include "service/metrics.h"
#include "settings/settings.h"
#include "subjects.h"
#include "topology.h"

enum {
    /* Of a team's that wait. More is refused, which frees the stream that all organizations share. */
    ORGANIZATION_BYTES_MAX = 8 << 20,
    /* What is not held is not acknowledged, and JetStream delivers it again. */
    ALL_BYTES_MAX = 128 << 20,
    JOB_OVERHEAD = 2048
};

struct job {
    /* Of its organization and its bytes. */
    struct sha256 hash;
    size_t weight;
    int64_t arrived_at;
    struct id organization_id;
    struct subject ack;
    Berth__Command *command;
    Berth__Operation *operation;
    struct error refusal;
    struct job *prev, *next;
    UT_hash_handle hh;
};

struct line {
    struct id organization_id;
    struct job *jobs;
    size_t bytes;
    UT_hash_handle hh;
};

/* The lines that have jobs waiting, in the order of their turns; and every job, until it is answered. */
static struct line *lines;
static struct job *held;
static size_t held_weight;
static int64_t running;

static void on_refusal_stored(void *ack, const struct error *err) {
    if (!err)
        bus_ack(ack);
    free(ack);
}

static void announce_refusal(const struct job *job, Berth__Error *refusal) {
    const Berth__Command *command = job->command;
    Berth__Event event = BERTH__EVENT__INIT;
    event.type = "refused";
    event.time = clock_now();
    event.command_id = command && text_is(command->id, LOWER UPPER DIGITS "_-", 1, 64) ? command->id : "";
    event.refusal = refusal;
    AUTO_BYTES struct bytes packed = pb_pack(&event.base);
    bus_store(SUBJECT(SUBJECT_EVENT, job->organization_id.text, EVENTS_OF_REFUSALS), packed,
              on_refusal_stored, xstrdup(job->ack.text));
}

static void answer(const struct job *job) {
    const Berth__Command *command = job->command;
    observe_answer(command, job->operation, &job->refusal, job->arrived_at);
    /* It may quote the command, and a client's protobuf takes only UTF-8. */
    AUTO_FREE char *message = text_printable(job->refusal.message);
    Berth__Error refusal = wire_error(&job->refusal);
    refusal.message = message;
    Berth__Reply reply = BERTH__REPLY__INIT;
    reply.command_id = command && utf8_valid(command->id, strlen(command->id)) ? command->id : "";
    if (job->operation) {
        reply.result_case = BERTH__REPLY__RESULT_OPERATION;
        reply.operation = job->operation;
    } else if (job->refusal.code < 0) {
        reply.result_case = BERTH__REPLY__RESULT_REFUSAL;
        reply.refusal = &refusal;
    } else {
        reply.result_case = BERTH__REPLY__RESULT_SEAL_KEY;
        reply.seal_key = pb_bytes(scheduler_key()->public_key, SEAL_KEY_SIZE);
    }
    if (command && text_is(command->reply_token, LOWER UPPER DIGITS "_-", 1, 64))
        (void)bus_publish(SUBJECT(SUBJECT_REPLY, job->organization_id.text, command->reply_token), NULL,
                          &reply.base);
    if (reply.result_case == BERTH__REPLY__RESULT_REFUSAL && !(command && command_is_vouched(command)))
        announce_refusal(job, &refusal);
    else
        bus_ack(job->ack.text);
}

static void handle(struct txn *txn, void *arg) {
    struct job *job = arg;
    struct error err;
    FORMAT(txn->request_id, "%s", job->command->request_id);
    if (command_decide(txn, job->organization_id.text, job->command, &job->operation, &err) < 0)
        job->refusal = err;
}

static void take_turns(void);

static void on_handled(void *arg, const struct error *err) {
    AUTO_FREE struct job *job = arg;
    if (err) {
        log_request(LOG_LEVEL_WARNING, job->command->request_id, "command %s: %s", job->command->id,
                    err->message);
        pb_free(TAKE(job->operation));
        error_set(&job->refusal, ERR_INTERNAL, "the command could not be recorded");
    }
    /* After a passing failure JetStream delivers it again, until its deadline refuses it. */
    if (!err || err->code != -EAGAIN)
        answer(job);
    HASH_DEL(held, job);
    held_weight -= job->weight;
    pb_free(job->operation);
    pb_free(job->command);
    running--;
    take_turns();
}

static void take_turns(void) {
    while (lines && running < 2 * setting_int("database.connections")) {
        struct line *line = lines;
        struct job *job = line->jobs;
        DL_DELETE(line->jobs, job);
        line->bytes -= job->weight - JOB_OVERHEAD;
        HASH_DEL(lines, line);
        if (line->jobs)
            HASH_ADD_STR(lines, organization_id.text, line);
        else
            free(line);
        running++;
        txn_run(handle, on_handled, job);
    }
    metric_set(METRIC_QUEUE_DEPTH, LABELS("queue", "commands"), HASH_COUNT(held));
}

/* False if it is here already, or there is no room. */
static bool hold(struct job *offered) {
    struct line *line;
    struct job *job;
    HASH_FIND(hh, held, &offered->hash, sizeof offered->hash, job);
    HASH_FIND_STR(lines, offered->organization_id.text, line);
    if (job || held_weight > ALL_BYTES_MAX)
        return false;
    if (line && line->bytes > ORGANIZATION_BYTES_MAX && !command_is_vouched(offered->command)) {
        error_set(&offered->refusal, ERR_RATE_LIMITED, "%d MiB of the organization's commands already wait",
                  ORGANIZATION_BYTES_MAX >> 20);
        answer(offered);
        return false;
    }
    if (!line) {
        line = NEW(struct line);
        line->organization_id = offered->organization_id;
        HASH_ADD_STR(lines, organization_id.text, line);
    }
    job = xmemdup(offered, sizeof *job);
    HASH_ADD(hh, held, hash, sizeof job->hash, job);
    DL_APPEND(line->jobs, job);
    line->bytes += job->weight - JOB_OVERHEAD;
    held_weight += job->weight;
    return true;
}

static void dispatch_client(void *ctx, const struct bus_message *message) {
    const char *organization_id = subject_tail(message->subject);
    if (!id_valid(organization_id, "org_")) {
        log_warning("dropped a command on %s", message->subject);
        bus_ack(message->reply);
        return;
    }
    AUTO_PB Berth__Command *command = pb_unpack(&berth__command__descriptor, message->data, message->size);
    struct job job = {.hash =
                          hmac_sha256(organization_id, strlen(organization_id), message->data, message->size),
                      .weight = message->size + JOB_OVERHEAD,
                      .arrived_at = clock_now(),
                      .organization_id = id_from(organization_id),
                      .ack = subject_of("%s", message->reply),
                      .command = command};
    if (command_check_envelope(command, &job.refusal) < 0 ||
        command->action_case == BERTH__COMMAND__ACTION_HELLO) {
        answer(&job);
    } else if (hold(&job)) {
        (void)TAKE(command);
        take_turns();
    }
}

int intake_listen(struct error *err) {
    return bus_consume(SUBJECT_DELIVER_COMMANDS, SCHEDULER_GROUP, SUBJECT(SUBJECT_COMMAND, "*"),
                       dispatch_client, err);
}
