/*
 * What a sandbox is doing: one piece of work at a time, each a list of stages.
 *
 * A stage calls work_next() when it is done, at once or later. After the last, or the first failure,
 * every piece of work ends the same way: the sandbox takes the goal as its state if all went well,
 * its record is written, its VM is frozen or running as that state says, and the scheduler is told.
 *
 * Only the loss of the VM and an eviction cut work short. Both end the VM, so nothing calls back.
 */
#pragma once

#include "ask.h"
#include "capture.h"
#include "model/spec.h"
#include "sandbox.h"
#include "supply.h"

struct work;
typedef void stage_fn(struct work *work);

struct work {
    struct sandbox *sandbox;
    /* NULL for what the node does by itself. */
    Berth__Assignment *assignment;
    /* Ends with NULL. */
    stage_fn *const *stage;
    /* The sandbox's state if it succeeds, and the one that it had until then. */
    Berth__State goal, left;
    /* Its texts and receipts are borrowed from below. */
    Berth__Outcome outcome;
    struct error failure;
    /* It has reached the stages that end all work. */
    bool ending;
    /* It has changed nothing that the record or the scheduler knows. */
    bool quiet;
    /* The sandbox had nothing on this node. */
    bool is_first;
    Berth__Wish wish;
    int64_t phase_began_at;

    struct ask *ask;
    struct capture *capture;
    /* Taking a snapshot. */
    struct image *image;
    size_t uploads_begun;
    struct round *round;
    struct mark mark;
    /* Loading one. */
    struct want want;
    struct vm *incoming;
    bool boots;
    int attempts;
    int64_t load_phase_began_at;
    struct id kept_disk_id;
    struct error not_resumed;
};

extern stage_fn *const NO_STAGES[];

/* The sandbox must be doing nothing. Takes the assignment over, which may be NULL. Start it with work_next().
 */
struct work *work_new(struct sandbox *sandbox, Berth__Assignment *assignment, stage_fn *const *stages);
/* Both are a done_fn: for the work, and for its sandbox. */
void work_next(void *work, const struct error *err);
void work_resume(void *sandbox, const struct error *err);
/* For the logs; it may be empty. */
char *work_request_id(const struct work *work);
/* Leaves the remaining stages out. */
void work_skip_rest(struct work *work);

/* Sets the guest's clock if it has been frozen since the last time. A guest that does not answer fails
 * nothing. */
stage_fn stage_retime;

/* Takes the assignment over. It waits if the sandbox is busy. */
void work_assign(struct sandbox *sandbox, Berth__Assignment *assignment);
extern const struct vm_owner SANDBOX_OWNER;
/* For a sandbox that an earlier node agent left. */
void work_adopt(void *sandbox);
