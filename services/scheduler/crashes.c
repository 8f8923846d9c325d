#include "crashes.h"

#include "base/clock.h"
#include "base/text.h"
#include "loads.h"
#include "model/policy.h"

enum {
    /* A crash this soon after the one before is part of a loop, and the loop's fourth is its last. */
    LOOP_MINUTES = 10,
    RECOVERIES_MAX = 3
};

static int start(struct txn *txn, struct sandbox *sandbox, struct op *op, struct error *err) {
    Berth__Recovery recovery = streq(op->cause, "reboot") ? RECOVERY(REBOOT) : sandbox->policy.on_crash;
    sandbox_enter(txn, sandbox,
                  lifecycle_next(sandbox->state, recovery == RECOVERY(RESUME) ? TRIGGER_LOAD : TRIGGER_BOOT));
    load_assign(txn, sandbox, (Berth__Load){.recovery = recovery}, NULL);
    return OP_GOES_ON;
}

static int finish(struct txn *txn, struct sandbox *sandbox, struct op *op, const Berth__Report *report,
                  struct error *err) {
    const Berth__Outcome *outcome = report->outcome;
    load_finish(txn, sandbox);
    if (streq(op->cause, "reboot")) {
        op->event_type = "rebooted";
        return OP_SUCCEEDED;
    }
    if (*outcome->kept_disk_id) {
        op->result =
            json_pack("{ss so so so}", "recovery", "resume", "resumed_from", json_time(outcome->resumed_at),
                      "disk_snapshot_id", json_text(outcome->kept_disk_id), "lost",
                      json_sprintf("everything since %s; the newer disk is kept as a snapshot",
                                   clock_format(outcome->resumed_at).text));
        /* Behind this one, which is still in progress. */
        operation_enqueue(txn, sandbox, &OP_UPLOAD, "crash");
    } else {
        op->result = json_pack("{ss ss so*}", "recovery", "reboot", "lost",
                               "its processes and memory, with any writes that had not reached the disk",
                               "not_resumed", *outcome->not_resumed ? json_text(outcome->not_resumed) : NULL);
    }
    op->event_type = "recovered";
    op->event_detail = json_line(op->result);
    return OP_SUCCEEDED;
}

const struct op_kind OP_RECOVER = {"recover_sandbox", start, finish};

void reboot_handle(struct txn *txn, struct sandbox *sandbox) {
    sandbox->epoch++;
    (void)operation_submit(txn, sandbox, (struct op){id_new("op_"), &OP_RECOVER, "reboot"}, NULL,
                           &(struct error){0});
}

void crash_handle(struct txn *txn, struct sandbox *sandbox, const char *cause) {
    int64_t now = clock_now();
    sandbox->crashes = now - sandbox->crashed_at < LOOP_MINUTES * MINUTE_MS * 1000 ? sandbox->crashes + 1 : 1;
    sandbox->crashed_at = now;
    sandbox->epoch++;
    AUTO_JSON json_t *detail = json_pack("{so}", "cause", json_text(cause));
    struct op op = {id_new("op_"), &OP_RECOVER, "crash", .event_type = "crashed",
                    .event_detail = json_line(detail)};
    if (sandbox->crashes <= RECOVERIES_MAX) {
        (void)operation_submit(txn, sandbox, op, NULL, &(struct error){0});
        return;
    }
    AUTO_FREE char *text = op.event_detail;
    AUTO_FREE char *message =
        xasprintf("it crashed %d times in a row, each within %d minutes of the last: %s", RECOVERIES_MAX + 1,
                  LOOP_MINUTES, cause);
    sandbox_fail(txn, sandbox, FAILURE_CRASHED, message);
    sandbox_announce(txn, sandbox, op.event_type, NULL, text);
}
