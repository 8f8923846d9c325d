#include "model/policy.h"

#include "base/clock.h"

#define DURATION_MAX_MS (3660 * DAY_MS)

Berth__Policy policy_over(const Berth__Policy *old, const Berth__Policy *change) {
    static const Berth__Policy NONE = BERTH__POLICY__INIT;
    old = old ?: &NONE;
    change = change ?: &NONE;
    Berth__Policy policy = NONE;
#define SETTLE(field, fallback) policy.field = change->field ?: old->field ?: (fallback)
    SETTLE(idle_timeout_ms, 6 * HOUR_MS);
    SETTLE(idle_action, FATE(SUSPEND));
    SETTLE(auto_wake, TOGGLE(ON));
    SETTLE(ttl_ms, NEVER);
    SETTLE(ttl_action, FATE(DELETE));
    SETTLE(ttl_scope, SPAN(LIFE));
    SETTLE(on_crash, RECOVERY(REBOOT));
    SETTLE(disk_interval_ms, 5 * MINUTE_MS);
    SETTLE(full_interval_ms, 30 * MINUTE_MS);
    SETTLE(durable_interval_ms, 0);
    return policy;
}

int policy_check(const Berth__Policy *policy, struct error *err) {
    if (!policy)
        return 0;
    const struct {
        const char *name;
        int64_t ms;
    } durations[] = {{"idle_timeout", policy->idle_timeout_ms},
                     {"ttl", policy->ttl_ms},
                     {"rolling_snapshots.disk_interval", policy->disk_interval_ms},
                     {"rolling_snapshots.full_interval", policy->full_interval_ms},
                     {"rolling_snapshots.durable_interval", policy->durable_interval_ms}};
    for (size_t i = 0; i < COUNT(durations); i++) {
        int64_t ms = durations[i].ms;
        if (ms != 0 && ms != NEVER && (ms < SECOND_MS || ms > DURATION_MAX_MS))
            return error_set(err, -EINVAL, "%s must be from a second to ten years, or 0s for never",
                             durations[i].name);
    }
    if ((unsigned)policy->idle_action > FATE(DELETE))
        return error_set(err, -EINVAL, "idle_action must be suspend, pause or delete");
    if ((unsigned)policy->ttl_action > FATE(STOP) || policy->ttl_action == FATE(PAUSE))
        return error_set(err, -EINVAL, "ttl_action must be delete, suspend or stop");
    if ((unsigned)policy->ttl_scope > SPAN(RUN))
        return error_set(err, -EINVAL, "ttl_scope must be life or run");
    if ((unsigned)policy->on_crash > RECOVERY(RESUME))
        return error_set(err, -EINVAL, "on_crash must be reboot or resume");
    return (unsigned)policy->auto_wake > TOGGLE(OFF) ? error_set(err, -EINVAL, "auto_wake must be on or off")
                                                     : 0;
}
