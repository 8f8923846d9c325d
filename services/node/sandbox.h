/*
 * The sandboxes on this node: what each is now, its record, and its reports. work.h changes them.
 *
 * A sandbox's record lies in its VM's directory, and is written before the scheduler is told of a
 * change. So after a crash a VM with a record is adopted, and one without was promised to nobody and
 * is removed; and a step that the record does not show is done again from its start.
 */
#pragma once

#include <uthash.h>

#include "model/lifecycle.h"
#include "node.pb-c.h"
#include "vm.h"

/* What a snapshot has captured: if this is the same later, nothing has changed. */
struct mark {
    int64_t active_at, written_at;
    uint64_t cpu_us;
    bool paused;
};

/* When a kind of snapshot was last considered, by the monotonic clock, and what the last one taken had. */
struct round {
    int64_t at;
    struct mark mark;
};

struct sandbox {
    struct id id;
    uint64_t generation;
    /* RUNNING, PAUSED, FAILED with its VM's files after a crash, or DELETED while it has no VM. */
    Berth__State state;
    struct error crash;
    Berth__SandboxSpec *spec;
    Berth__Policy policy;
    /* NULL for the operator's default. */
    Berth__NetworkPolicy *network_policy;
    struct vm *vm;
    /* The VM that it had before, until the new one has a record. */
    struct vm *outgoing;
    /* The newest full snapshot of this guest's past. */
    struct image *resume_point;

    /* The last step that has ended. */
    uint64_t step;
    Berth__Outcome *outcome;
    int64_t revision;
    /* What it is doing, and the assignment that waits for that. */
    struct work *work;
    Berth__Assignment *next;
    bool evicting;
    /* Its record could not be written, and is behind. */
    bool unrecorded;

    /* See upkeep.h. */
    struct watch timer;
    struct round last_disk, last_full, last_durable;
    struct mark wished_mark;
    int64_t idle_wished_at;
    UT_hash_handle hh;
};

struct sandbox *sandbox_find(const char *id);
struct sandbox *sandbox_add(const char *id, uint64_t generation);
/* With the images that it owns. Its VM must be gone. */
void sandbox_forget(struct sandbox *sandbox);
size_t sandboxes_count(void);

bool sandbox_owns(const struct sandbox *sandbox, const struct image *image);
/* Takes the hold over. */
void sandbox_set_resume_point(struct sandbox *sandbox, struct image *image);
/* The caller frees *out. */
int sandbox_open_env(const struct sandbox *sandbox, ProtobufCBinaryData sealed, Berth__Environment **out,
                     struct error *err);
/* Sends the guest its identity and the time. Unless this fails, `done` runs as for vm_call(). */
int sandbox_configure(const struct sandbox *sandbox, struct vm *vm, const Berth__SandboxSpec *spec,
                      bool drop_streams, int64_t timeout_ms, done_fn *done, struct error *err);

/* `done` gets the sandbox. */
void sandbox_save(struct sandbox *sandbox, bool durable, done_fn *done);
void sandbox_flush_record(struct sandbox *sandbox);
/* A report that is lost is asked for again, by the scheduler or through the next inventory. */
void sandbox_report(struct sandbox *sandbox, Berth__Wish wish);
/* It must have a VM. */
void sandbox_report_disowned(const struct sandbox *sandbox);
void report_send(const Berth__Report *report);
/* The caller frees the result. */
Berth__Inventory *sandboxes_inventory(void);

/* Takes the ids of berth-priv's jails, and calls `adopted` for each sandbox. Blocks; only at start. */
int sandboxes_recover(char *const *jail_ids, size_t jail_count, const struct vm_owner *owner,
                      task_fn *adopted, struct error *err);
