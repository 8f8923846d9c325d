/*
 * A simulated node agent. It has a node's credentials and speaks the bus as berth-node does, but has no VMs:
 * every step succeeds at once, and a snapshot stores nothing. It takes berth-node's settings.
 */
#include <uthash.h>

#include "base/clock.h"
#include "base/id.h"
#include "bus/bus.h"
#include "crypto/crypto.h"
#include "model/lifecycle.h"
#include "model/platform.h"
#include "model/pulse.h"
#include "node.pb-c.h"
#include "service/service.h"
#include "settings/settings.h"
#include "subjects.h"

enum {
    RETRY_MS = 200
};

static struct sandbox {
    struct id id;
    Berth__Report report;
    UT_hash_handle hh;
} *sandboxes;
static struct pulse pulse;
static struct watch timer;
static struct seal_key key;
static const char *node_id;

static Berth__State state_after(const Berth__Assignment *assignment, Berth__State state) {
    switch (assignment->work_case) {
    case BERTH__ASSIGNMENT__WORK_LOAD:
    case BERTH__ASSIGNMENT__WORK_RESUME:
        return STATE(RUNNING);
    case BERTH__ASSIGNMENT__WORK_PAUSE:
        return STATE(PAUSED);
    case BERTH__ASSIGNMENT__WORK_EVICT:
        return STATE(DELETED);
    default:
        return state;
    }
}

static void take(const Berth__Assignment *assignment) {
    struct sandbox *sandbox;
    HASH_FIND_STR(sandboxes, assignment->sandbox_id, sandbox);
    if (!sandbox) {
        sandbox = NEW(struct sandbox);
        *sandbox = (struct sandbox){id_from(assignment->sandbox_id), BERTH__REPORT__INIT};
        sandbox->report.sandbox_id = sandbox->id.text;
        sandbox->report.state = STATE(DELETED);
        HASH_ADD_STR(sandboxes, id.text, sandbox);
    }
    Berth__Report *report = &sandbox->report;
    if (assignment->step > report->step || assignment->work_case == BERTH__ASSIGNMENT__WORK_EVICT) {
        report->state = state_after(assignment, report->state);
        report->generation = assignment->generation;
        report->step = MAX(assignment->step, report->step);
    }
    report->revision = clock_now();
    pulse_changed(&pulse);
    Berth__Stored stored = BERTH__STORED__INIT;
    Berth__Receipt receipt = BERTH__RECEIPT__INIT;
    Berth__Outcome outcome = BERTH__OUTCOME__INIT;
    stored.manifest_sha256 = pb_bytes(key.public_key, sizeof(struct sha256));
    receipt.stored = &stored;
    outcome.receipts = (Berth__Receipt *[]){&receipt};
    outcome.n_receipts = assignment->work_case == BERTH__ASSIGNMENT__WORK_SAVE;
    stored.id = outcome.n_receipts ? assignment->save->image_id : "";
    Berth__Report answer = *report;
    answer.outcome = &outcome;
    AUTO_BYTES struct bytes packed = pb_pack(&answer.base);
    bus_store(SUBJECT(SUBJECT_REPORT, node_id), packed, NULL, NULL);
    if (report->state == STATE(DELETED)) {
        HASH_DEL(sandboxes, sandbox);
        free(sandbox);
    }
}

static void dispatch_scheduler(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Assignment *assignment =
        pb_unpack(&berth__assignment__descriptor, message->data, message->size);
    if (assignment && id_valid(assignment->sandbox_id, "sbx_"))
        take(assignment);
    bus_ack(message->reply);
}

static task_fn beat;

static void on_answer(void *ctx, const struct bus_message *message, const struct error *err) {
    AUTO_PB Berth__NodePlan *plan =
        message ? pb_unpack(&berth__node_plan__descriptor, message->data, message->size) : NULL;
    if (plan)
        pulse_answered(&pulse, plan->inventory_agrees);
    else
        pulse_broken(&pulse);
    watch_after(&timer, plan ? PULSE_MS : RETRY_MS, beat, NULL);
}

static void beat(void *ctx) {
    Berth__Inventory inventory = BERTH__INVENTORY__INIT;
    Berth__Heartbeat heartbeat = BERTH__HEARTBEAT__INIT;
    heartbeat.inventory = pulse_beat(&pulse) ? &inventory : NULL;
    AUTO_FREE Berth__Report **list = inventory.sandboxes =
        xcalloc(heartbeat.inventory ? HASH_COUNT(sandboxes) : 0, sizeof(void *));
    for (struct sandbox *sandbox = sandboxes; sandbox && heartbeat.inventory; sandbox = sandbox->hh.next)
        list[inventory.n_sandboxes++] = &sandbox->report;
    heartbeat.memory_mib = setting_int("node.memory_mib");
    heartbeat.capacity_mib =
        (uint64_t)((double)heartbeat.memory_mib * setting_number("node.memory_overcommit"));
    heartbeat.max_sandboxes = setting_int("node.max_sandboxes");
    heartbeat.vmm = "qemu";
    __auto_type platform = platform_describe(&(struct platform){"qemu", .major = 1});
    heartbeat.platform = platform.text;
    heartbeat.public_key = pb_bytes(key.public_key, SEAL_KEY_SIZE);
    bus_request(SUBJECT(SUBJECT_HEARTBEAT, node_id), &heartbeat.base, PULSE_MS, on_answer, NULL);
}

static int start(struct error *err) {
    uint8_t secret[SEAL_KEY_SIZE];
    random_fill(secret, sizeof secret);
    key = seal_key_from(secret);
    node_id = setting_text("node.id");
    watch_after(&timer, 0, beat, NULL);
    return bus_start_on_node("node", NULL, err)
               ?: bus_consume(SUBJECT(SUBJECT_DELIVER_NODE, node_id), node_id,
                              SUBJECT(SUBJECT_ASSIGN, node_id), dispatch_scheduler, err);
}

int main(int argc, char **argv) {
    return service_main(&(struct service){.name = "simulated-node", .start = start}, argc, argv);
}
