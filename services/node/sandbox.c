#include "sandbox.h"

#include <uthash.h>

#include "base/log.h"
#include "bases.h"
#include "model/lifecycle.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "node.h"
#include "pool/pool.h"
#include "subjects.h"
#include "warm.h"

enum {
    START_ATTEMPTS = 3
};

struct sandbox {
    struct id id;
    uint64_t generation;
    Berth__State state;
    Berth__SandboxSpec *spec;
    struct base_hold base;
    /* NULL until the base is ready. A sandbox that has failed keeps its VM's files until it is deleted. */
    struct vm *vm;
    int attempts;
    bool from_pool;
    char failure_code[32];
    struct error failure;
    UT_hash_handle hh;
};

static struct sandbox *sandboxes;

static struct sandbox *find(const char *id) {
    struct sandbox *sandbox;
    HASH_FIND_STR(sandboxes, id, sandbox);
    return sandbox;
}

static struct sandbox *add(const char *id, uint64_t generation, Berth__State state,
                           const Berth__SandboxSpec *spec) {
    struct sandbox *sandbox = NEW(struct sandbox);
    *sandbox = (struct sandbox){.id = id_from(id), .generation = generation, .state = state};
    sandbox->spec = spec ? pb_copy(&spec->base) : NULL;
    HASH_ADD_STR(sandboxes, id.text, sandbox);
    return sandbox;
}

static void forget(struct sandbox *sandbox) {
    HASH_DEL(sandboxes, sandbox);
    base_release(&sandbox->base);
    pb_free(sandbox->spec);
    free(sandbox);
}

/* Borrows from the sandbox. */
static Berth__Report summary(const struct sandbox *sandbox) {
    Berth__Report report = BERTH__REPORT__INIT;
    report.sandbox_id = (char *)sandbox->id.text;
    report.generation = sandbox->generation;
    report.state = sandbox->state;
    report.from_pool = sandbox->from_pool;
    report.failure_code = (char *)sandbox->failure_code;
    return report;
}

/* A report that is lost is asked for again, by the scheduler or through the next inventory. */
static void report(const struct sandbox *sandbox) {
    if (sandbox->state == BERTH__STATE__STATE_CREATING || sandbox->state == BERTH__STATE__STATE_DELETING)
        return;
    Berth__Report message = summary(sandbox);
    Berth__Error reason = wire_error(&sandbox->failure);
    message.error = sandbox->state == BERTH__STATE__STATE_FAILED ? &reason : NULL;
    AUTO_BYTES struct bytes packed = pb_pack(&message.base);
    bus_store(SUBJECT(SUBJECT_REPORT, node.id), packed, NULL, NULL);
}

static void advance(struct sandbox *sandbox, enum trigger trigger) {
    Berth__State next = lifecycle_next(sandbox->state, trigger);
    assert(next != BERTH__STATE__STATE_UNKNOWN);
    sandbox->state = next;
    report(sandbox);
    log_info("%s is %s%s%s", sandbox->id.text, STATE_NAME(next), trigger == TRIGGER_LOST ? ": " : "",
             trigger == TRIGGER_LOST ? sandbox->failure.message : "");
}

/* ---- The record ---- */

struct packed_record {
    size_t size;
    uint8_t data[];
};

static int write_record(const struct vm *vm, const void *data, struct error *err) {
    const struct packed_record *record = data;
    return file_replace(POOL_PATH(POOL_VMS, vm->id.text, POOL_RECORD), record->data, record->size, 0600,
                        false, err);
}

static int sync_record(const struct vm *vm, const void *unused, struct error *err) {
    return file_sync(POOL_PATH(POOL_VMS, vm->id.text, POOL_RECORD), err);
}

static void save(struct sandbox *sandbox, Berth__State state, done_fn *done) {
    Berth__SandboxRecord record = BERTH__SANDBOX_RECORD__INIT;
    record.format = RECORD_FORMAT;
    record.sandbox_id = sandbox->id.text;
    record.generation = sandbox->generation;
    record.state = state;
    record.spec = sandbox->spec;
    record.base_id = sandbox->base.base ? (char *)base_id(&sandbox->base) : "";
    record.from_pool = sandbox->from_pool;
    record.failure_code = sandbox->failure_code;
    record.failure_message = sandbox->failure.message;
    struct packed_record *packed =
        xcalloc(1, sizeof *packed + protobuf_c_message_get_packed_size(&record.base));
    packed->size = protobuf_c_message_pack(&record.base, packed->data);
    vm_work(sandbox->vm, write_record, packed, done);
}

/* ---- Creating, and failing ---- */

static void start_vm(struct sandbox *sandbox);

static void set_failure(struct sandbox *sandbox, const char *code, const struct error *err) {
    FORMAT(sandbox->failure_code, "%s", code);
    error_set(&sandbox->failure, err->code == ERR_CAPACITY_UNAVAILABLE ? err->code : ERR_OPERATION_FAILED,
              "%s", err->message);
}

/* Nothing of the user's is in it yet, so nothing is kept. */
static void fail_to_start(struct sandbox *sandbox, const struct error *err) {
    if (sandbox->vm)
        vm_destroy(TAKE(sandbox->vm), NULL, NULL, NULL);
    set_failure(sandbox, err->code == ERR_CAPACITY_UNAVAILABLE ? "capacity_unavailable" : "start_failed",
                err);
    advance(sandbox, TRIGGER_LOST);
    forget(sandbox);
}

static void on_failure_saved(void *sandbox, const struct error *err) {
    vm_work(((struct sandbox *)sandbox)->vm, sync_record, NULL, NULL);
}

static void on_crash_cleared(void *arg) {
    struct sandbox *sandbox = arg;
    advance(sandbox, TRIGGER_LOST);
    base_release(&sandbox->base);
    save(sandbox, sandbox->state, on_failure_saved);
}

static void on_vm_cleared(void *arg) {
    struct sandbox *sandbox = arg;
    sandbox->vm = NULL;
    start_vm(sandbox);
}

static void on_vm_lost(void *arg, const struct error *err) {
    struct sandbox *sandbox = arg;
    if (sandbox->state != BERTH__STATE__STATE_CREATING) {
        set_failure(sandbox, FAILURE_CRASHED, err);
        vm_halt(sandbox->vm, NULL, on_crash_cleared);
    } else if (sandbox->attempts >= START_ATTEMPTS || err->code == -ETIMEDOUT) {
        fail_to_start(sandbox, err);
    } else {
        /* The next VM waits for this one's files to go, so that no sandbox ever has two records. */
        log_warning("%s: trying another VM: %s", sandbox->id.text, err->message);
        vm_destroy(sandbox->vm, NULL, on_vm_cleared, sandbox);
    }
}

static void on_saved(void *arg, const struct error *err) {
    struct sandbox *sandbox = arg;
    if (err) {
        fail_to_start(sandbox, err);
        return;
    }
    advance(sandbox, TRIGGER_DONE);
    /* After the report: only a power cut could lose the record, and that would end the guest too. */
    vm_work(sandbox->vm, sync_record, NULL, NULL);
}

static void on_configured(void *sandbox, const struct error *err) {
    if (err)
        on_vm_lost(sandbox, err);
    else
        save(sandbox, BERTH__STATE__STATE_RUNNING, on_saved);
}

static void on_vm_ready(void *arg) {
    struct sandbox *sandbox = arg;
    ProtobufCBinaryData sealed = sandbox->spec->sealed_env;
    AUTO(bytes_wipe) struct bytes plain = {0};
    struct error err;
    if (sealed.len && unseal(&node.key, sandbox->id.text, sealed.data, sealed.len, &plain, &err) < 0) {
        error_wrap(&err, "cannot read the sandbox's env");
        fail_to_start(sandbox, &err);
        return;
    }
    AUTO_PB Berth__Environment *env = pb_unpack(&berth__environment__descriptor, plain.data, plain.size);
    vm_configure(sandbox->vm, sandbox->id.text, sandbox->spec->hostname, env, on_configured);
}

static const struct vm_owner OWNER = {on_vm_ready, on_vm_lost};

static void start_vm(struct sandbox *sandbox) {
    struct error err;
    sandbox->attempts++;
    sandbox->vm = warm_claim(base_id(&sandbox->base), &OWNER, sandbox);
    sandbox->from_pool = sandbox->vm && sandbox->vm->state == VM_RUNNING;
    if (sandbox->from_pool)
        on_vm_ready(sandbox);
    else if (!sandbox->vm && node_check_pressure(&err) < 0)
        fail_to_start(sandbox, &err);
    else if (!sandbox->vm)
        sandbox->vm = vm_load(base_id(&sandbox->base), sandbox->spec->resources, false, &OWNER, sandbox);
}

static void on_base(void *sandbox, const struct error *err) {
    if (err)
        fail_to_start(sandbox, err);
    else
        start_vm(sandbox);
}

static void create(const Berth__Assignment *assignment) {
    const Berth__SandboxSpec *spec = assignment->spec;
    struct sandbox *sandbox =
        add(assignment->sandbox_id, assignment->generation, BERTH__STATE__STATE_CREATING, spec);
    struct error err = {ERR_INVALID_REQUEST, "the assignment names no template"};
    if (!spec || !digest_valid(spec->template_digest) || resources_check(spec->resources, &err) < 0)
        fail_to_start(sandbox, &err);
    else if (base_acquire(&sandbox->base, spec->template_digest, spec->resources, on_base, sandbox))
        start_vm(sandbox);
}

/* ---- Deleting ---- */

static void on_deleted(void *sandbox) {
    advance(sandbox, TRIGGER_DONE);
    forget(sandbox);
}

static void delete_sandbox(struct sandbox *sandbox) {
    if (sandbox->state == BERTH__STATE__STATE_DELETING)
        return;
    advance(sandbox, TRIGGER_DELETE);
    if (sandbox->vm)
        vm_destroy(TAKE(sandbox->vm), &(struct error){ERR_NOT_FOUND, "the sandbox was deleted"}, on_deleted,
                   sandbox);
    else
        on_deleted(sandbox);
}

/* ---- The bus ---- */

static void answer_for_absent(const Berth__Assignment *assignment) {
    struct sandbox absent = {.id = id_from(assignment->sandbox_id), .generation = assignment->generation};
    absent.state = lifecycle_next(
        assignment->state, assignment->state == BERTH__STATE__STATE_DELETING ? TRIGGER_DONE : TRIGGER_LOST);
    set_failure(&absent, "vm_lost", &(struct error){-EIO, "its node no longer has the sandbox"});
    report(&absent);
}

static void dispatch_scheduler(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Assignment *assignment =
        pb_unpack(&berth__assignment__descriptor, message->data, message->size);
    if (!assignment || !id_valid(assignment->sandbox_id, "sbx_")) {
        log_warning("dropped a malformed assignment");
        bus_ack(message->reply);
        return;
    }
    warm_note_live_work();
    struct sandbox *sandbox = find(assignment->sandbox_id);
    if (!sandbox && assignment->state == BERTH__STATE__STATE_CREATING)
        create(assignment);
    else if (!sandbox)
        answer_for_absent(assignment);
    else if (assignment->state == BERTH__STATE__STATE_DELETING &&
             assignment->generation >= sandbox->generation)
        delete_sandbox(sandbox);
    else
        report(sandbox);
    /* At once: the scheduler repeats what goes unanswered, and a slow sandbox must not hold the queue. */
    bus_ack(message->reply);
}

static void dispatch_edge(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Relay *relay = pb_unpack(&berth__relay__descriptor, message->data, message->size);
    if (!relay || !relay->packet)
        return;
    if (relay->packet->payload.len)
        warm_note_live_work();
    struct sandbox *sandbox = find(relay->sandbox_id);
    if (sandbox && sandbox->generation == relay->generation &&
        sandbox->state == BERTH__STATE__STATE_RUNNING && sandbox->vm->state == VM_RUNNING)
        vm_forward(sandbox->vm, message->reply, relay->packet, relay->passive);
    else if (!relay->packet->close)
        relay_refuse(message->reply, relay->packet->stream_id,
                     &(struct error){ERR_FAILED_PRECONDITION, "the sandbox is no longer running"});
}

static void dispatch_liveness(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__LivenessQuery *query =
        pb_unpack(&berth__liveness_query__descriptor, message->data, message->size);
    const struct sandbox *sandbox = query ? find(query->sandbox_id) : NULL;
    Berth__Liveness liveness = BERTH__LIVENESS__INIT;
    liveness.active_at = sandbox && sandbox->vm ? sandbox->vm->active_at : 0;
    (void)bus_publish(message->reply, NULL, &liveness.base);
}

int sandboxes_listen(struct error *err) {
    return bus_subscribe(SUBJECT(SUBJECT_DELIVER_NODE, node.id), node.id, dispatch_scheduler, NULL, err)
               ?: bus_subscribe(SUBJECT(SUBJECT_RELAY, node.id), NULL, dispatch_edge, NULL, err) ?: bus_subscribe(SUBJECT(SUBJECT_LIVENESS, node.id), NULL, dispatch_liveness, NULL, err);
}

size_t sandboxes_count(void) {
    return HASH_COUNT(sandboxes);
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

static int recover_vm(const char *vm_id, struct error *err) {
    AUTO_PB Berth__SandboxRecord *record = NULL;
    int r = record_read(POOL_PATH(POOL_VMS, vm_id, POOL_RECORD), &record, err);
    if (r == -ENOENT) {
        vm_destroy(vm_adopt(vm_id, NULL, NULL), NULL, NULL, NULL);
        return 0;
    }
    if (r == -EBADMSG) {
        log_error("%s; that VM and its disk are left as they are", err->message);
        return 0;
    }
    if (r < 0)
        return r;

    struct sandbox *sandbox = add(record->sandbox_id, record->generation, record->state, record->spec);
    sandbox->from_pool = record->from_pool;
    FORMAT(sandbox->failure_code, "%s", record->failure_code);
    error_set(&sandbox->failure, ERR_OPERATION_FAILED, "%s", record->failure_message);
    base_retain(&sandbox->base, record->base_id);
    sandbox->vm = vm_adopt(vm_id, lifecycle_holds_vm(record->state) ? &OWNER : NULL, sandbox);
    log_info("adopted %s, which is %s", sandbox->id.text, STATE_NAME(sandbox->state));
    return 0;
}

int sandboxes_recover(char *const *jail_ids, size_t jail_count, struct error *err) {
    for (size_t i = 0; i < jail_count; i++)
        if (access(POOL_PATH(POOL_VMS, jail_ids[i], ""), F_OK) < 0 && errno == ENOENT)
            vm_destroy(vm_adopt(jail_ids[i], NULL, NULL), NULL, NULL, NULL);
    AUTO_DIR DIR *dir = opendir(POOL_PATH(POOL_VMS, "", ""));
    if (!dir)
        return error_errno(err, "cannot open %s", POOL_PATH(POOL_VMS, "", ""));
    DIR_FOREACH (entry, dir)
        if (id_valid(entry->d_name, VM_ID_PREFIX) && recover_vm(entry->d_name, err) < 0)
            return err->code;
    return 0;
}
