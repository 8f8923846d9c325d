/* Gets images that the node may lack. One is made or fetched once, however many want it. */
#pragma once

#include "images.h"

/* Embedded in its owner, and starts out zeroed. */
struct want {
    /* The result, which is a hold. */
    struct image *image;
    struct supply *supply;
    done_fn *done;
    void *ctx;
    struct want *prev, *next;
};

/* Both are true if the image is there already. If not, `done` runs later, once. */
/* A template booted at one size. */
bool want_base(struct want *want, const char *template_digest, const Berth__Resources *resources,
               done_fn *done, void *ctx);
bool want_stored(struct want *want, const char *organization_id, const Berth__Stored *stored, done_fn *done,
                 void *ctx);

/* Stops waiting, and releases the image. */
void want_done(struct want *want);
