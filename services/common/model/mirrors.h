/* Where a registry's images are asked for: the setting build.mirrors. Pure. */
#pragma once

#include "model/image_name.h"

enum {
    MIRRORS_MAX = 16
};

struct endpoint {
    /* HOST or HOST:PORT, and what stands before each repository's name there: "" or "PATH/". */
    char host[272], prefix[256];
    bool plain_http;
};

/* The mirrors of `registry` in `setting`, in order. Returns their number, or fails for any entry that is
 * wrong. */
int mirrors_of(const char *setting, const char *registry, struct endpoint out[MIRRORS_MAX],
               struct error *err);
