/*
 * The pages that a VMM has written in its private mapping of a memory file. They are anonymous, or
 * swapped out, where all the others still belong to the file. These block.
 */
#pragma once

#include "base/sock.h"
#include "pool/pages.h"

struct dirty {
    /* The VMM's maps, pagemap and mem in /proc. */
    struct sock_fds files;
    uint64_t address;
};

/* Finds the mapping. */
int dirty_locate(struct dirty *dirty, struct error *err);
/* `pages` has the size of the guest's memory. */
int dirty_find(const struct dirty *dirty, struct pages *pages, struct error *err);
int dirty_read(const struct dirty *dirty, struct run run, void *out, struct error *err);
