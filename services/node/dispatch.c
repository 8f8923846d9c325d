#include "dispatch.h"

#include "base/log.h"
#include "bus/bus.h"
#include "exec.h"
#include "heartbeat.h"
#include "node.h"
#include "subjects.h"
#include "verify.h"
#include "warm.h"
#include "work.h"

/* Work that is under way may end without a report. The inventory then shows that one is missing. */
void dispatch_note_pruned(const char *sandbox_id) {
    struct sandbox *sandbox = sandbox_find(sandbox_id);
    heartbeat_note_change();
    if (sandbox && (sandbox->work || sandbox->evicting))
        sandbox->revision++;
    else if (sandbox)
        sandbox_report(sandbox, BERTH__WISH__WISH_NONE);
}

static void discard(const char *image_id) {
    struct image *image = image_hold_id(image_id);
    bool was_owned = image && image->tenure == TENURE(OWNED);
    if (image && !*image->recipe.text)
        image_set_tenure(image, TENURE(PASSING));
    if (was_owned)
        dispatch_note_pruned(image->about->sandbox_id);
    image_release(&image);
}

/* One that is busy is asked about again, after its report or the next inventory. */
static void answer_disown(const Berth__Assignment *assignment) {
    const struct sandbox *sandbox = sandbox_find(assignment->sandbox_id);
    if (sandbox && sandbox->generation == assignment->generation && sandbox->vm && !sandbox->work)
        sandbox_report_disowned(sandbox);
}

static void dispatch_scheduler(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Assignment *assignment =
        pb_unpack(&berth__assignment__descriptor, message->data, message->size);
    if (assignment && assignment->work_case == BERTH__ASSIGNMENT__WORK_DISCARD) {
        discard(assignment->discard);
    } else if (assignment && assignment->work_case == BERTH__ASSIGNMENT__WORK_DISOWN) {
        answer_disown(assignment);
    } else if (assignment && assignment->work_case == BERTH__ASSIGNMENT__WORK_VERIFY) {
        verify_assign(assignment->verify);
    } else if (assignment && assignment->work_case == BERTH__ASSIGNMENT__WORK_EXEC) {
        warm_note_live_work();
        exec_assign(TAKE(assignment));
    } else if (assignment && id_valid(assignment->sandbox_id, "sbx_")) {
        warm_note_live_work();
        struct sandbox *sandbox = sandbox_find(assignment->sandbox_id)
                                      ?: sandbox_add(assignment->sandbox_id, assignment->generation);
        work_assign(sandbox, TAKE(assignment));
    } else {
        log_warning("dropped a malformed assignment");
    }
    /* At once: the scheduler repeats what goes unanswered, and a slow sandbox must not hold the queue. */
    bus_ack(message->reply);
}

/* A packet that cannot be served just now is dropped. Its caller follows the record, and sends it again or
 * gives up. */
static void dispatch_edge(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Relay *relay = pb_unpack(&berth__relay__descriptor, message->data, message->size);
    if (!relay || !relay->packet)
        return;
    if (relay->packet->payload.len)
        warm_note_live_work();
    struct sandbox *sandbox = sandbox_find(relay->sandbox_id);
    if (sandbox && sandbox->generation == relay->generation && lifecycle_holds_vm(sandbox->state))
        vm_forward(sandbox->vm, message->reply, relay->packet, relay->passive);
}

static void dispatch_liveness(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__LivenessQuery *query =
        pb_unpack(&berth__liveness_query__descriptor, message->data, message->size);
    const struct sandbox *sandbox = query ? sandbox_find(query->sandbox_id) : NULL;
    Berth__Liveness liveness = BERTH__LIVENESS__INIT;
    liveness.active_at = sandbox && sandbox->vm ? sandbox->vm->active_at : 0;
    (void)bus_publish(message->reply, NULL, &liveness.base);
}

int dispatch_listen(struct error *err) {
    if (bus_consume(SUBJECT(SUBJECT_DELIVER_NODE, node.id), node.id, SUBJECT(SUBJECT_ASSIGN, node.id),
                    dispatch_scheduler, err) < 0 ||
        bus_subscribe(SUBJECT(SUBJECT_RELAY, node.id), NULL, dispatch_edge, NULL, err) < 0)
        return err->code;
    return bus_subscribe(SUBJECT(SUBJECT_LIVENESS, node.id), NULL, dispatch_liveness, NULL, err);
}
