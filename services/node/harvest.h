/*
 * Makes a snapshot's `memory` and `changed` from a VM. The first starts as a reflink of the file that the VM
 * maps, and gets the pages that differ from it. How those are found depends on the VMM. All of this blocks.
 */
#pragma once

#include "base/id.h"
#include "dirty.h"

struct harvest {
    const struct harvester *harvester;
    struct id vm_id;
    /* The image that the VM maps, which is empty after a boot; and the one that is being made. */
    struct id parent, name;
    struct dirty dirty;

    /* The parent's memory, or -1; and the snapshot's. */
    int mapped, memory;
    /* Every page must come from the VMM. */
    bool whole;
    /* `changed` starts out as the parent's. The other two are the harvester's. */
    struct pages changed, written, freed;
    uint8_t *buffer;
    size_t buffered_from;
};

struct harvester {
    /* While the guest runs. */
    int (*prepare)(struct harvest *harvest, struct error *err);
    /* While it is frozen, once the driver has saved it. */
    int (*collect)(struct harvest *harvest, struct error *err);
    /* When it may run again. Completes `memory` and `changed`. */
    int (*finish)(struct harvest *harvest, struct error *err);
    /* After a failure: gives back the room that it took outside the snapshot. May be NULL. */
    void (*undo)(struct harvest *harvest);
};
extern const struct harvester mapped_harvester, diff_harvester;

/* Afterwards `mapped` says whether the snapshot still descends from the parent's base. */
int harvest_prepare(struct harvest *harvest, uint64_t size, bool parent_is_base, struct error *err);
int harvest_finish(struct harvest *harvest, struct error *err);
void harvest_done(struct harvest *harvest);

/* For harvesters. Fails with -ENOSPC unless the pool has room for that many pages, and some to spare. */
int harvest_need_room(size_t pages, struct error *err);
int harvest_write(const struct harvest *harvest, struct run run, const void *data, struct error *err);
