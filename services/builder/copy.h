/* COPY and ADD, and the directory that WORKDIR makes. */
#pragma once

#include "picks.h"

struct copy {
    struct selection selection;
    /* Files whose content stood in the Dockerfile. May be NULL. */
    struct tree *inline_files;
    /* Absolute. With a slash at its end it is a directory. */
    const char *destination;
    /* USER or USER:GROUP, and a mode as chmod takes it; "" to leave them. Files of the context become root's.
     */
    const char *owner, *mode;
    /* What is at the destination is not looked at, as with --link. */
    bool replaces;
    /* Directories that exist keep their modes and owners, as in E2B's builds. */
    bool spares_directories;
    bool unpacks;

    /* If the selection's stage has no snapshot of its files: what says which they are, and what puts them
     * there once they are needed. */
    const char *version;
    step_fn *provide;
    void *ctx;
};

/* As a step of the stage. With no sources it makes the directory. */
int copy_files(struct stage *stage, const struct copy *copy, struct error *err);
/* Makes that destination, which it takes over, and has it be the stage's working directory. */
int copy_workdir(struct stage *stage, char *destination, struct error *err);

/* For the caller to free: `absolute`, cleaned, with a slash at its end if `written` says it is a directory.
 */
char *copy_destination(const char *absolute, const char *written);
