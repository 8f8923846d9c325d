/*
 * One VM: its directory in the pool, its VMM and the channel to its guest.
 *
 * It has one owner at a time: a base snapshot in the making, the warm pool, or a sandbox. Every
 * callback gets the owner's context, and runs later. The owner ends it with vm_destroy(), whatever
 * has happened, and from then hears nothing else.
 */
#pragma once

#include "base/id.h"
#include "base/text.h"
#include "base/workers.h"
#include "channel/link.h"
#include "channel/message.h"
#include "console.h"
#include "driver.h"
#include "egress.h"
#include "images.h"
#include "relay.h"
#include "turns.h"

/* Generous, since a hundred emulated VMs may be starting on two cores. */
enum {
    GUEST_TIMEOUT_MS = 120000
};

enum vm_state {
    /* Until the guest first answers. */
    VM_STARTING,
    VM_RUNNING,
    /* There is no machine and no link any more. The process and the files may still be there. */
    VM_HALTED,
};

struct vm_owner {
    /* The guest has answered for the first time. May be NULL. */
    task_fn *ready;
    /* The VM has become VM_HALTED by itself. */
    done_fn *lost;
};

struct vm {
    struct id id;
    /* The image whose memory it maps: none after a boot, and only its name if that has been lost. */
    struct id image_name;
    struct image *image;
    Berth__Resources resources;
    struct machine_spec spec;
    /* The node's, unless it has been given another VMM since this one was launched. */
    const struct driver *driver;
    char *platform;
    enum vm_state state;
    const struct vm_owner *owner;
    void *ctx;

    /* The disk to start from. */
    char *source_disk;
    struct machine *machine;
    struct link *link;
    /* NULL once it is halted. */
    struct egress *egress;
    struct relay relay;
    /* When it last served a call or said that it was busy; or else when this node agent first had it. */
    int64_t active_at;
    /* Since when the guest is frozen, or 0; and for how long it last was. */
    int64_t frozen_at, was_frozen_us, drain_until;
    bool clock_behind;
    /* An uploaded snapshot since which the guest has not run; or empty. */
    struct id stored_as;

    /* The node's own calls to the guest, of which one is open at most. */
    struct stream_table calls;
    struct stream *call;
    /* It ends with a command's exit, where any other ends with the first answer. */
    bool call_attaches;
    /* See startup.h. */
    struct startup *startup;
    /* The last message of the last one that succeeded. */
    Berth__Guest__Response *response;
    done_fn *call_done, *machine_done, *configured;
    void *machine_ctx;
    Berth__Guest__Configure *identity;
    int64_t configure_timeout_ms;
    int configures_left;
    struct watch deadline, retry;

    /* Workers that use the directory. Ending waits for them. */
    size_t jobs;
    bool preparing, must_end, remove_files, ending;
    task_fn *ended;
    void *ended_ctx;
    struct turn turn;
};

/* From a clone of that disk. */
struct vm *vm_boot(const char *disk, const Berth__Resources *resources, const struct vm_owner *owner,
                   void *ctx);
struct vm *vm_load(struct image *image, bool background, const struct vm_owner *owner, void *ctx);
/* A VM that an earlier node agent left. Unless it is `alive`, only its files are of use. */
struct vm *vm_adopt(const char *vm_id, const char *image_name, bool alive, const struct vm_owner *owner,
                    void *ctx);
/* Cancels the old owner's call, and gives the VM its full share of the CPU. */
void vm_hand_over(struct vm *vm, const struct vm_owner *owner, void *ctx);

/* Whether it has a guest that is not frozen. Takes NULL. */
bool vm_runs(const struct vm *vm);

/* These need VM_RUNNING, and go one at a time. If the VM is lost meanwhile, `done` does not run. */
void vm_call(struct vm *vm, const Berth__Guest__Request *request, int64_t timeout_ms, done_fn *done);
/* After a boot: has the guest mount its disk. */
void vm_prepare(struct vm *vm, bool keep_size, done_fn *done);
/* Sends the time and entropy with the identity; and again, if the time was stale when it arrived. */
void vm_configure(struct vm *vm, const Berth__Guest__Configure *identity, int64_t timeout_ms, done_fn *done);
/* Runs a shell command. Its exit status is not looked at. */
void vm_exercise(struct vm *vm, const char *script, done_fn *done);
void vm_freeze(struct vm *vm, done_fn *done, void *ctx);
void vm_thaw(struct vm *vm, done_fn *done, void *ctx);
/* Writes the file `state` in its directory; see the driver's save(). */
void vm_save(struct vm *vm, bool whole, done_fn *done, void *ctx);

/* For a message about the cause that `lost` was given: "crashed" or "restarted". */
const char *vm_end_verb(const struct error *cause);
/* The base snapshot that its memory descends from, or "". */
const char *vm_base_id(const struct vm *vm);

/* Work in the VM's directory. `data` is freed afterwards; `done` may be NULL. */
typedef int vm_work_fn(const struct vm *vm, const void *data, struct error *err);
void vm_work(struct vm *vm, vm_work_fn *work, void *data, done_fn *done);

/* A caller's packet for the guest. A new VM's relay is shut. */
void vm_forward(struct vm *vm, const char *reply, const Berth__Packet *packet, bool passive);

/* Both keep trying until they succeed. `then` may be NULL. */
/* Ends the VMM and keeps the files. */
void vm_halt(struct vm *vm, task_fn *then);
/* Ends the VMM, removes the files and frees the VM. Open streams end with `why`, unless that is NULL. */
void vm_destroy(struct vm *vm, const struct error *why, task_fn *then, void *ctx);
