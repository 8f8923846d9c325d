/* The value of a RUN's --mount. Pure. */
#pragma once

#include "words.h"

enum mount_type {
    MOUNT_BIND,
    MOUNT_CACHE,
    MOUNT_TMPFS,
    MOUNT_SECRET,
    MOUNT_SSH
};

/* Starts out zeroed. Once it has been read no text is NULL, and those that have a default have that. */
struct mount_spec {
    enum mount_type type;
    char *from, *source, *id, *env;
    /* Relative to the working directory. It is "" only for a secret that is a variable alone, and for ssh. */
    char *target;
    bool read_only, required;
    /* `size` is in bytes, and 0 for the default. */
    int64_t size, uid, gid, mode;
};

int mount_spec_parse(const char *text, struct scope scope, struct mount_spec *out, struct error *err);
void mount_spec_done(struct mount_spec *spec);
