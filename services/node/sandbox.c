#include "sandbox.h"

#include "base/clock.h"
#include "base/log.h"
#include "bus/bus.h"
#include "heartbeat.h"
#include "model/policy.h"
#include "model/wire_error.h"
#include "node.h"
#include "subjects.h"

/* So that a report fits the bus. Retention and the scheduler's limit on local snapshots stay below it. */
enum {
    REPORTED_IMAGES_MAX = 1024
};

static struct sandbox *sandboxes;

struct sandbox *sandbox_find(const char *id) {
    struct sandbox *sandbox;
    HASH_FIND_STR(sandboxes, id, sandbox);
    return sandbox;
}

struct sandbox *sandbox_add(const char *id, uint64_t generation) {
    struct sandbox *sandbox = NEW(struct sandbox);
    *sandbox = (struct sandbox){.id = id_from(id),
                                .generation = generation,
                                .state = STATE(DELETED),
                                .policy = policy_over(NULL, NULL)};
    HASH_ADD_STR(sandboxes, id.text, sandbox);
    return sandbox;
}

bool sandbox_owns(const struct sandbox *sandbox, const struct image *image) {
    return image->tenure == TENURE(OWNED) && streq(image->about->sandbox_id, sandbox->id.text);
}

void sandbox_forget(struct sandbox *sandbox) {
    assert(!sandbox->vm && !sandbox->work);
    HASH_DEL(sandboxes, sandbox);
    IMAGE_FOREACH (image)
        if (sandbox_owns(sandbox, image))
            image_set_tenure(image, TENURE(PASSING));
    watch_stop(&sandbox->timer);
    image_release(&sandbox->resume_point);
    pb_free(sandbox->spec);
    pb_free(sandbox->network_policy);
    pb_free(sandbox->outcome);
    pb_free(sandbox->next);
    free(sandbox);
}

size_t sandboxes_count(void) {
    return HASH_COUNT(sandboxes);
}

void sandbox_set_resume_point(struct sandbox *sandbox, struct image *image) {
    image_release(&sandbox->resume_point);
    sandbox->resume_point = image;
}

int sandbox_open_env(const struct sandbox *sandbox, ProtobufCBinaryData sealed, Berth__Environment **out,
                     struct error *err) {
    AUTO(bytes_wipe) struct bytes plain = {0};
    if (sealed.len && unseal(&node.key, sandbox->id.text, sealed.data, sealed.len, &plain, err) < 0)
        return error_wrap(err, "cannot read the sandbox's env");
    *out = pb_unpack(&berth__environment__descriptor, plain.data, plain.size);
    return 0;
}

int sandbox_configure(const struct sandbox *sandbox, struct vm *vm, const Berth__SandboxSpec *spec,
                      bool drop_streams, int64_t timeout_ms, done_fn *done, struct error *err) {
    AUTO_PB Berth__Environment *env = NULL;
    if (sandbox_open_env(sandbox, spec->sealed_env, &env, err) < 0)
        return err->code;
    Berth__Guest__Configure identity = BERTH__GUEST__CONFIGURE__INIT;
    identity.sandbox_id = (char *)sandbox->id.text;
    identity.hostname = spec->hostname;
    identity.env = env;
    identity.config = spec->config;
    identity.bare = spec->bare;
    identity.drop_streams = drop_streams;
    identity.loaded = vm != sandbox->vm;
    /* A busy guest must get to say so well within the idle limit. */
    identity.sample_ms =
        sandbox->policy.idle_timeout_ms == NEVER ? 0 : MIN(sandbox->policy.idle_timeout_ms / 3, MINUTE_MS);
    vm_configure(vm, &identity, timeout_ms, done);
    return 0;
}

/* ---- The record ---- */

struct packed_record {
    bool durable;
    size_t size;
    uint8_t data[];
};

static int write_record(const struct vm *vm, const void *data, struct error *err) {
    const struct packed_record *record = data;
    return file_replace(POOL_PATH(POOL_VMS, vm->id.text, POOL_RECORD), record->data, record->size, 0600,
                        record->durable, err);
}

static int flush_record(const struct vm *vm, const void *unused, struct error *err) {
    return file_sync(POOL_PATH(POOL_VMS, vm->id.text, POOL_RECORD), err);
}

void sandbox_save(struct sandbox *sandbox, bool durable, done_fn *done) {
    Berth__SandboxRecord record = BERTH__SANDBOX_RECORD__INIT;
    record.format = RECORD_FORMAT;
    record.sandbox_id = sandbox->id.text;
    record.generation = sandbox->generation;
    record.state = sandbox->state;
    record.spec = sandbox->spec;
    record.mapped = sandbox->vm->image_name.text;
    record.resume_point = sandbox->resume_point ? sandbox->resume_point->name.text : "";
    record.crash = sandbox->crash.message;
    record.rebooted = sandbox->crash.code == ERR_REBOOTED;
    record.stored_as = sandbox->state == STATE(FAILED) ? sandbox->vm->stored_as.text : "";
    record.step = sandbox->step;
    record.outcome = sandbox->outcome;
    record.policy = &sandbox->policy;
    record.network_policy = sandbox->network_policy;
    struct packed_record *packed =
        xcalloc(1, sizeof *packed + protobuf_c_message_get_packed_size(&record.base));
    packed->durable = durable;
    packed->size = protobuf_c_message_pack(&record.base, packed->data);
    vm_work(sandbox->vm, write_record, packed, done);
}

void sandbox_flush_record(struct sandbox *sandbox) {
    vm_work(sandbox->vm, flush_record, NULL, NULL);
}

/* ---- Reports ---- */

void report_send(const Berth__Report *report) {
    AUTO_BYTES struct bytes packed = pb_pack(&report->base);
    bus_store(SUBJECT(SUBJECT_REPORT, node.id), packed, NULL, NULL);
}

/* Borrows from the sandbox. */
static Berth__Report summary(const struct sandbox *sandbox) {
    Berth__Report report = BERTH__REPORT__INIT;
    report.sandbox_id = (char *)sandbox->id.text;
    report.generation = sandbox->generation;
    report.state = sandbox->state;
    report.revision = sandbox->revision;
    return report;
}

void sandbox_report(struct sandbox *sandbox, Berth__Wish wish) {
    /* By the clock, so that it also rises across a restart. */
    int64_t now = clock_now();
    sandbox->revision = MAX(sandbox->revision + 1, now);
    heartbeat_note_change();
    Berth__Image *owned[REPORTED_IMAGES_MAX];
    Berth__Report report = summary(sandbox);
    report.step = sandbox->step;
    report.outcome = sandbox->outcome;
    report.crash = sandbox->crash.message;
    report.rebooted = sandbox->crash.code == ERR_REBOOTED;
    report.base_id = sandbox->vm ? (char *)vm_base_id(sandbox->vm) : "";
    report.wish = wish;
    report.images = owned;
    IMAGE_FOREACH (image)
        if (sandbox_owns(sandbox, image) && report.n_images < COUNT(owned))
            owned[report.n_images++] = image->about;
    report_send(&report);
}

void sandbox_report_disowned(const struct sandbox *sandbox) {
    Berth__Report report = summary(sandbox);
    report.step = sandbox->step;
    report.disowned = true;
    report.resources = sandbox->spec->resources;
    report.stored_as = sandbox->vm->stored_as.text;
    report_send(&report);
}

Berth__Inventory *sandboxes_inventory(void) {
    AUTO_FREE Berth__Report *reports = xcalloc(HASH_COUNT(sandboxes), sizeof *reports);
    AUTO_FREE Berth__Report **list = xcalloc(HASH_COUNT(sandboxes), sizeof(void *));
    Berth__Inventory inventory = BERTH__INVENTORY__INIT;
    inventory.sandboxes = list;
    for (struct sandbox *sandbox = sandboxes; sandbox; sandbox = sandbox->hh.next) {
        reports[inventory.n_sandboxes] = summary(sandbox);
        list[inventory.n_sandboxes] = &reports[inventory.n_sandboxes];
        inventory.n_sandboxes++;
    }
    return pb_copy(&inventory.base);
}

/* ---- After a restart ---- */

static void remove_vm(const char *vm_id) {
    vm_destroy(vm_adopt(vm_id, "", false, NULL, NULL), NULL, NULL, NULL);
}

static void adopt(const char *vm_id, Berth__SandboxRecord *record, const struct vm_owner *owner) {
    /* The node stopped between giving a sandbox a new VM and removing its old one. */
    struct sandbox *sandbox = sandbox_find(record->sandbox_id);
    if (sandbox && sandbox->step > record->step) {
        remove_vm(vm_id);
        return;
    }
    if (sandbox)
        vm_destroy(sandbox->vm, NULL, NULL, NULL);
    sandbox = sandbox ?: sandbox_add(record->sandbox_id, 0);
    sandbox->generation = record->generation;
    sandbox->state = record->state;
    sandbox->step = record->step;
    sandbox->policy = policy_over(record->policy, NULL);
    FORMAT(sandbox->crash.message, "%s", record->crash);
    sandbox->crash.code = record->rebooted ? ERR_REBOOTED : 0;
    pb_free(TAKE_AS(sandbox->spec, TAKE(record->spec)));
    pb_free(TAKE_AS(sandbox->outcome, TAKE(record->outcome)));
    sandbox_set_resume_point(sandbox, image_hold_name(record->resume_point));
    sandbox->vm = vm_adopt(vm_id, record->mapped, lifecycle_holds_vm(record->state), owner, sandbox);
    sandbox->vm->stored_as = id_from(record->stored_as);
    pb_free(TAKE_AS(sandbox->network_policy, TAKE(record->network_policy)));
    if (sandbox->vm->egress)
        egress_set(sandbox->vm->egress, sandbox->id.text, sandbox->network_policy);
    log_info("adopted %s, which is %s", sandbox->id.text, STATE_NAME(sandbox->state));
}

static int recover_vm(const char *vm_id, const struct vm_owner *owner, struct error *err) {
    AUTO_PB Berth__SandboxRecord *record = NULL;
    int r = record_read(POOL_PATH(POOL_VMS, vm_id, POOL_RECORD), &record, err);
    if (r == 0)
        adopt(vm_id, record, owner);
    else if (r == -ENOENT)
        remove_vm(vm_id);
    else if (r == -EBADMSG)
        log_error("%s; that VM and its disk are left as they are", err->message);
    else
        return r;
    return 0;
}

int sandboxes_recover(char *const *jail_ids, size_t jail_count, const struct vm_owner *owner,
                      task_fn *adopted, struct error *err) {
    for (size_t i = 0; i < jail_count; i++)
        if (access(POOL_PATH(POOL_VMS, jail_ids[i], ""), F_OK) < 0 && errno == ENOENT)
            remove_vm(jail_ids[i]);
    AUTO_DIR DIR *dir = opendir(POOL_PATH(POOL_VMS, "", ""));
    if (!dir)
        return error_errno(err, "cannot open %s", POOL_PATH(POOL_VMS, "", ""));
    DIR_FOREACH (entry, dir)
        if (id_valid(entry->d_name, VM_ID_PREFIX) && recover_vm(entry->d_name, owner, err) < 0)
            return err->code;
    IMAGE_FOREACH (image)
        if (image->tenure == TENURE(OWNED) && !sandbox_find(image->about->sandbox_id))
            image_set_tenure(image, TENURE(PASSING));
    for (struct sandbox *sandbox = sandboxes; sandbox; sandbox = sandbox->hh.next)
        adopted(sandbox);
    return 0;
}
