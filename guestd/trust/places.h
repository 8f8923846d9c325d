/* Which files matter to trust, by their paths. */
#pragma once

#include "base/base.h"

enum place {
    PLACE_NONE,
    /* Stores that get the root. */
    PLACE_PEM_BUNDLE,
    PLACE_JAVA_STORE,
    PLACE_NSS_MODULES,
    /* Signs that something has been installed, which then needs other files. */
    PLACE_SYSTEM,
    PLACE_NSS,
    PLACE_CHROMIUM
};

/* A quick test of a file's name alone. */
bool place_may_be_named(const char *name);
/* `path` is absolute and has no links. */
enum place place_of(const char *path);
/* Whether a search of the disk enters the directory `name` in `parent`. */
bool place_may_be_below(const char *parent, const char *name);
