#include "stats.h"

#include "base/clock.h"
#include "bus/bus.h"
#include "guest.h"
#include "node.pb-c.h"
#include "subjects.h"

enum {
    NODE_WAIT_MS = 2000
};

static void on_guest_stats(struct call *call, const Berth__Guest__Response *response) {
    if (response->kind_case != BERTH__GUEST__RESPONSE__KIND_STATS) {
        guest_misbehaved(call);
        return;
    }
    const Berth__Guest__Stats *stats = response->stats;
    call_answer(call, 200,
                json_pack("{s{sI sI sI} s{sI sI} s{sI sI} s{sI sI} sI so so}", "cpu", "vcpu",
                          (json_int_t)stats->vcpu, "used_percent",
                          (json_int_t)(stats->cpu_permille / 10 / MAX(stats->vcpu, 1)), "used_ms",
                          (json_int_t)(stats->cpu_us / 1000), "memory", "total_bytes",
                          (json_int_t)stats->memory_total, "used_bytes", (json_int_t)stats->memory_used,
                          "disk", "total_bytes", (json_int_t)stats->disk_total, "used_bytes",
                          (json_int_t)stats->disk_used, "network", "received_bytes",
                          (json_int_t)stats->network_received, "sent_bytes", (json_int_t)stats->network_sent,
                          "running_commands", (json_int_t)stats->running_commands, "last_active_at",
                          json_time(*(int64_t *)call->state), "sampled_at", json_time(clock_now())));
}

static void on_node_answer(void *arg, const struct bus_message *message, const struct error *err) {
    static const struct guest_handler HANDLER = {.response = on_guest_stats};
    struct call *call = arg;
    AUTO_PB Berth__Liveness *liveness =
        message ? pb_unpack(&berth__liveness__descriptor, message->data, message->size) : NULL;
    if (!liveness) {
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "the sandbox's node does not answer");
        return;
    }
    *(int64_t *)call_state(call, sizeof(int64_t), NULL) = liveness->active_at;
    guest_ask(call, &HANDLER, GUEST_REQUEST(STATS, stats, PB_EMPTY));
}

void serve_stats(struct call *call) {
    Berth__LivenessQuery query = BERTH__LIVENESS_QUERY__INIT;
    query.sandbox_id = call->sandbox_id.text;

    bus_request(SUBJECT(SUBJECT_LIVENESS, call->sandbox.node_id.text), &query.base, NODE_WAIT_MS,
                on_node_answer, call);
}
