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
#include "driver.h"
#include "relay.h"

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
    struct id id, base_id;
    Berth__Resources resources;
    struct machine_spec spec;
    enum vm_state state;
    const struct vm_owner *owner;
    void *ctx;

    /* The disk to start from. */
    char *source_disk;
    struct machine *machine;
    struct link *link;
    struct relay relay;
    /* When it last served a call or said that it was busy; or else when this node agent first had it. */
    int64_t active_at;

    /* The node's own calls to the guest, of which one is open at most. */
    struct stream_table calls;
    struct stream *call;
    done_fn *call_done, *machine_done;
    struct watch deadline, retry;

    /* Workers that use the directory. Ending waits for them. */
    size_t jobs;
    bool preparing, must_end, remove_files, ending;
    task_fn *ended;
    void *ended_ctx;
};

struct vm *vm_boot(const char *template_digest, const Berth__Resources *resources,
                   const struct vm_owner *owner, void *ctx);
struct vm *vm_load(const char *base_id, const Berth__Resources *resources, bool background,
                   const struct vm_owner *owner, void *ctx);
/* A VM that an earlier node agent left. Without an owner it is only there to be ended. */
struct vm *vm_adopt(const char *vm_id, const struct vm_owner *owner, void *ctx);
/* Cancels the old owner's call, and gives the VM its full share of the CPU. */
void vm_hand_over(struct vm *vm, const struct vm_owner *owner, void *ctx);

/* These need VM_RUNNING, and go one at a time. If the VM is lost meanwhile, `done` does not run. */
void vm_call(struct vm *vm, const Berth__Guest__Request *request, done_fn *done);
/* Sends the time and entropy with the identity. `env` may be NULL. */
void vm_configure(struct vm *vm, const char *sandbox_id, const char *hostname, Berth__Environment *env,
                  done_fn *done);
/* Runs a shell command. Its exit status is not looked at. */
void vm_exercise(struct vm *vm, const char *script, done_fn *done);
void vm_pause(struct vm *vm, done_fn *done);
void vm_save(struct vm *vm, int fd, done_fn *done);

/* Work in the VM's directory. `data` is freed afterwards; `done` may be NULL. */
typedef int vm_work_fn(const struct vm *vm, const void *data, struct error *err);
void vm_work(struct vm *vm, vm_work_fn *work, void *data, done_fn *done);

/* A caller's packet for the guest. */
void vm_forward(struct vm *vm, const char *reply, const Berth__Packet *packet, bool passive);

/* Both keep trying until they succeed, and tell callers with open streams `why`. `then` may be NULL. */
/* Ends the VMM and keeps the files. */
void vm_halt(struct vm *vm, const struct error *why, task_fn *then);
/* Ends the VMM, removes the files and frees the VM. A second call replaces `then`. */
void vm_destroy(struct vm *vm, const struct error *why, task_fn *then, void *ctx);
