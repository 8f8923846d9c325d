/* COPY, and the directory that WORKDIR makes. */
#pragma once

#include "stage.h"
#include "tree.h"

struct copy {
    /* Paths, which may have wildcards: in `tree`, or with `from` on that stage's disk. */
    const struct strings *sources;
    struct tree *tree;
    struct stage *from;
    /* Files whose content stood in the Dockerfile. May be NULL. */
    struct tree *inline_files;
    /* Absolute. With a slash at its end it is a directory. */
    const char *destination;
    /* USER or USER:GROUP, and octal; "" to leave them. Files of the context become root's. */
    const char *owner, *mode;
};

/* As a step of the stage. With no sources it makes the directory. */
int copy_files(struct stage *stage, const struct copy *copy, struct error *err);
/* Makes that destination, which it takes over, and has it be the stage's working directory. */
int copy_workdir(struct stage *stage, char *destination, struct error *err);

/* For the caller to free: `absolute`, cleaned, with a slash at its end if `written` says it is a directory.
 */
char *copy_destination(const char *absolute, const char *written);
