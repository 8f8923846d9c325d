#include "heartbeat.h"

#include "bus/bus.h"
#include "model/pulse.h"
#include "node.h"
#include "sandbox.h"
#include "service/service.h"
#include "settings/settings.h"
#include "subjects.h"
#include "warm.h"

enum {
    RETRY_MS = 200
};

static struct {
    struct watch timer;
    bool in_flight, answered;
    struct pulse pulse;
} heart;

static void beat(void *ctx);

static void on_erased(void *ctx, const struct bus_message *message, const struct error *err) {
}

/* One that a VM still uses goes when that lets go of it. What fails is asked for again with the next beat. */
static void erase_revoked(const char *organization_id) {
    IMAGE_FOREACH (image)
        if (image->tenure == TENURE(CACHED) && streq(image->about->organization_id, organization_id))
            image_set_tenure(image, TENURE(PASSING));
    Berth__Transfer request = BERTH__TRANSFER__INIT;
    /* Always the same, so that a repeat joins an erase that is still waiting. */
    request.id = (char *)(skip_prefix(organization_id, "org_") ?: "");
    request.organization_id = (char *)organization_id;
    request.work_case = BERTH__TRANSFER__WORK_ERASE;
    request.erase = PB_EMPTY;
    bus_request(SUBJECT(SUBJECT_VOLUME, node.id), &request.base, PULSE_MS, on_erased, NULL);
}

static void refuse_pool(const char *owner) {
    struct error err;
    error_set(
        &err, -EINVAL,
        "node.id is %s, but the pool has sandboxes of the node %s; start it with node.id=%s. Nothing was changed",
        node.id, owner, owner);
    service_give_up(&err);
}

static void on_answer(void *ctx, const struct bus_message *message, const struct error *err) {
    AUTO_PB Berth__NodePlan *plan =
        message ? pb_unpack(&berth__node_plan__descriptor, message->data, message->size) : NULL;
    if (plan && *plan->pool_owner)
        refuse_pool(plan->pool_owner);
    heart.in_flight = false;
    heart.answered |= plan != NULL;
    if (!plan) {
        pulse_broken(&heart.pulse);
    } else {
        pulse_answered(&heart.pulse, plan->inventory_agrees);
        for (size_t i = 0; i < plan->n_revoked_organizations; i++)
            erase_revoked(plan->revoked_organizations[i]);
        warm_follow(plan);
    }
    /* Those that it holds must be served, and deletable, even if the pool cannot be filled. */
    if (plan && sandboxes_count() > 0)
        service_ready();
    watch_after(&heart.timer, plan ? PULSE_MS : RETRY_MS, beat, NULL);
}

static void beat(void *ctx) {
    struct error pressure = {0};
    (void)node_check_pressure(&pressure);
    AUTO_PB Berth__Inventory *inventory = pulse_beat(&heart.pulse) ? sandboxes_inventory() : NULL;

    Berth__Heartbeat heartbeat = BERTH__HEARTBEAT__INIT;
    heartbeat.memory_mib = node_memory_mib();
    heartbeat.capacity_mib =
        (uint64_t)((double)heartbeat.memory_mib * setting_number("node.memory_overcommit"));
    heartbeat.max_sandboxes = setting_int("node.max_sandboxes");
    heartbeat.vmm = (char *)node.driver->name;
    heartbeat.kvm = node.kvm;
    heartbeat.public_key = pb_bytes(node.key.public_key, SEAL_KEY_SIZE);
    heartbeat.pressure = pressure.message;
    heartbeat.inventory = inventory;
    heartbeat.platform = node.platform;
    heartbeat.durable_interval_ms = node.durable_interval_ms;
    heartbeat.first = !heart.answered;
    AUTO(strings_done) struct strings warm = {0};
    AUTO(strings_done) struct strings templates = {0};
    warm_list(&warm);
    IMAGE_FOREACH (image)
        if (*image->recipe.text)
            strings_add(&templates, "%s", image->about->template_digest);
    heartbeat.warm = warm.items;
    heartbeat.n_warm = warm.count;
    heartbeat.templates = templates.items;
    heartbeat.n_templates = templates.count;
    heart.in_flight = true;
    bus_request(SUBJECT(SUBJECT_HEARTBEAT, node.id), &heartbeat.base, PULSE_MS, on_answer, NULL);
}

void heartbeat_now(void) {
    pulse_broken(&heart.pulse);
    if (!heart.in_flight)
        watch_after(&heart.timer, 0, beat, NULL);
}

void heartbeat_note_change(void) {
    pulse_changed(&heart.pulse);
}
