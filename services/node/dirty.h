/*
 * The pages that a VMM has written in its private mapping of a memory file. They are anonymous, or
 * swapped out, where all the others still belong to the file. These block.
 */
#pragma once

#include "base/sock.h"
#include "pool/pages.h"

struct dirty {
    /* The VMM's maps, pagemap, mem and status in /proc. */
    struct sock_fds files;
    uint64_t address;
};

/* Finds the mapping. */
int dirty_locate(struct dirty *dirty, struct error *err);
/* `pages` has the size of the guest's memory. */
int dirty_find(const struct dirty *dirty, struct pages *pages, struct error *err);
int dirty_read(const struct dirty *dirty, struct run run, void *out, struct error *err);

/* A size from its status, such as "RssAnon:", in pages; zero if there is none. */
size_t dirty_size(const struct dirty *dirty, const char *label);
/*
 * For a VMM that maps anonymous memory over parts of the file. `unmapped` gets the pages that are no longer
 * the file's, and `absent` those of them that are known not to be in memory either.
 */
int dirty_find_unmapped(struct dirty *dirty, struct pages *unmapped, struct pages *absent, struct error *err);
