#include "decisions.h"

#include "base/clock.h"
#include "base/text.h"
#include "bus/bus.h"
#include "channel/message.h"
#include "crypto/crypto.h"
#include "network.pb-c.h"
#include "service/metrics.h"
#include "settings/settings.h"
#include "subjects.h"

enum {
    REPEAT_MS = 5000,
    /* 10 a second, after the first 200. */
    COST_MS = 100,
    BURST_MS = 200 * COST_MS,
    WAITING_MAX = 8192,
    BATCH_MAX = 512,
    GATHER_MS = 500,
    ANSWER_MS = 5000,
    READERS_MAX = 256,
};

static struct {
    Berth__Decision *waiting[WAITING_MAX];
    size_t count, in_flight;
    /* Times are unique, so that a batch which is sent twice is recorded once. */
    int64_t last_time;
    struct watch timer;
    struct reader {
        char *reply;
        int64_t until_time;
    } readers[READERS_MAX];
    size_t reader_count;
} queue;

static void send_batch(void *unused);

static void release_readers(bool all) {
    size_t kept = 0;
    for (size_t i = 0; i < queue.reader_count; i++) {
        struct reader reader = queue.readers[i];
        if (!all && queue.count && queue.waiting[0]->time <= reader.until_time) {
            queue.readers[kept++] = reader;
            continue;
        }
        (void)bus_publish(reader.reply, NULL, &PB_EMPTY->base);
        free(reader.reply);
    }
    queue.reader_count = kept;
}

static void plan(void) {
    if (queue.count && !queue.in_flight && (queue.reader_count || !watch_active(&queue.timer)))
        watch_after(&queue.timer, queue.reader_count || queue.count >= BATCH_MAX ? 0 : GATHER_MS, send_batch,
                    NULL);
}

static void on_recorded(void *unused, const struct bus_message *reply, const struct error *err) {
    size_t done = err ? 0 : queue.in_flight;
    for (size_t i = 0; i < done; i++)
        pb_free(queue.waiting[i]);
    memmove(queue.waiting, queue.waiting + done, (queue.count -= done) * sizeof(void *));
    queue.in_flight = 0;
    release_readers(err);
    if (err)
        watch_after(&queue.timer, GATHER_MS, send_batch, NULL);
    plan();
}

static void send_batch(void *unused) {
    Berth__Decisions batch = BERTH__DECISIONS__INIT;
    batch.decisions = queue.waiting;
    batch.n_decisions = queue.in_flight = MIN(queue.count, BATCH_MAX);
    bus_request(SUBJECT(SUBJECT_EGRESS, setting_text("node.id")), &batch.base, ANSWER_MS, on_recorded, NULL);
}

static bool is_repeat(struct log_budget *budget, const Berth__Decision *decision, int64_t now) {
    AUTO_BYTES struct bytes packed = pb_pack(&decision->base);
    uint64_t hash;
    memcpy(&hash, sha256(packed.data, packed.size).bytes, sizeof hash);
    size_t slot = hash % RECENT_DECISIONS;
    if (budget->recent[slot].hash == hash && now - budget->recent[slot].at < REPEAT_MS)
        return true;
    budget->recent[slot].hash = hash;
    budget->recent[slot].at = now;
    return false;
}

void decision_record(struct log_budget *budget, const char *sandbox_id, const char *host, int port,
                     bool allowed, const char *reason) {
    int64_t now = clock_monotonic_ms(), spent_until = MAX(budget->kinds[allowed].spent_until, now) + COST_MS;
    metric_add(METRIC_DECISIONS, LABELS("decision", allowed ? "allow" : "deny"), 1);
    char text[640];
    FORMAT(text, "%.512s", reason);
    Berth__Decision decision = BERTH__DECISION__INIT;
    decision.sandbox_id = (char *)sandbox_id;
    decision.host = (char *)host;
    decision.port = port;
    decision.allowed = allowed;
    decision.reason = text;
    if (is_repeat(budget, &decision, now))
        return;
    if (spent_until - now > BURST_MS || queue.count == WAITING_MAX) {
        budget->kinds[allowed].dropped++;
        return;
    }
    budget->kinds[allowed].spent_until = spent_until;
    uint64_t dropped = TAKE_AS(budget->kinds[allowed].dropped, 0);
    if (dropped)
        FORMAT(text, "%.512s (%ju before it were not recorded)", reason, (uintmax_t)dropped);
    int64_t time = clock_now();
    decision.time = queue.last_time = MAX(time, queue.last_time + 1);
    queue.waiting[queue.count++] = pb_copy(&decision.base);
    plan();
}

static void dispatch_edge(void *ctx, const struct bus_message *message) {
    if (queue.reader_count == READERS_MAX)
        release_readers(true);
    queue.readers[queue.reader_count++] = (struct reader){xstrdup(message->reply), queue.last_time};
    release_readers(false);
    plan();
}

int decisions_listen(struct error *err) {
    return bus_subscribe(SUBJECT(SUBJECT_EGRESS_FLUSH, setting_text("node.id")), NULL, dispatch_edge, NULL,
                         err);
}
