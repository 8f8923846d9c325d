/* A file that is written out of sight, and takes its name in one step or leaves nothing. These block. */
#pragma once

#include <sys/types.h>

#include "base/id.h"

/* Of the name that a file has for an instant, before it replaces another. */
#define DRAFT_PREFIX ".berth-"

struct draft {
    /* The directory is borrowed. */
    int directory, fd;
    /* Empty while the file has no name, which is until the end where the file system allows. */
    struct id temporary;
};
#define DRAFT_NONE ((struct draft){.fd = -1})

/* These two return -1 and set errno. */
int draft_open(struct draft *draft, int directory);
/* Replaces whatever has that name, a link included, without following it. */
int draft_commit(struct draft *draft, const char *name, mode_t mode);
void draft_done(struct draft *draft);
