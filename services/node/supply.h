/* Gets images that the node may lack. One is made or fetched once, however many want it. */
#pragma once

#include "images.h"
#include "node.pb-c.h"

/* Embedded in its owner, and starts out zeroed. */
struct want {
    /* The result, which is a hold. */
    struct image *image;
    /* For the logs. The owner may set it; it is read before want_image() returns. */
    const char *request_id;
    struct supply *supply;
    done_fn *done;
    void *ctx;
    struct want *prev, *next;
};

int want_check(const Berth__Load *load, struct error *err);
/*
 * The load's stored snapshot; or without one, its template booted at its size. True if the image is there
 * already. If not, `done` runs later, once.
 */
bool want_image(struct want *want, const Berth__Load *load, done_fn *done, void *ctx);

/* Stops waiting, and releases the image. */
void want_done(struct want *want);
