/*
 * The snapshots in this node's pool, base snapshots among them. An image stays while it is held, and
 * after that as its tenure says (schemas/stored.proto). When the pool runs low, cached copies go
 * first, then idle bases, and then the oldest rolling ones.
 */
#pragma once

#include "base/id.h"
#include "base/loop.h"
#include "pool/pool.h"

#define TENURE(name) BERTH__TENURE__TENURE_##name

struct image {
    /* Of its directory. A base snapshot's is also its id. */
    struct id name;
    Berth__Image *about;
    Berth__Tenure tenure;
    struct id recipe;

    size_t holds;
    int64_t released_at;
    /* Held, so that its memory can still be stored as a difference from that. */
    struct image *base;
    /* Until its files are flushed. */
    struct watch flush_timer;
    bool flushed;
    struct image *prev, *next;
};

/* Blocks; only at start. `pruned` is told when a sandbox has lost an image for want of room. */
int images_recover(void (*pruned)(const char *sandbox_id), struct error *err);
/* Oldest first. */
struct image *images_all(void);
#define IMAGE_FOREACH(image) for (struct image *image = images_all(); image; image = image->next)

/* Each gives a hold, or NULL. */
struct image *image_hold(struct image *image);
struct image *image_hold_id(const char *id);
struct image *image_hold_name(const char *name);
struct image *image_hold_recipe(const char *recipe);
/* Clears the pointer, which may be NULL. */
void image_release(struct image **held);

void image_set_tenure(struct image *image, Berth__Tenure tenure);

/* Making one: a new name, then on a worker its directory with empty files, and at last its record. */
struct id image_draft_name(const Berth__Image *about);
int image_draft_make(const char *name, mode_t mode, struct error *err);
int image_draft_seal(const char *name, const Berth__Image *about, Berth__Tenure tenure, struct error *err);
/* Back on the loop. It is held, and replaces any other of its id. */
struct image *image_add(const char *name, const Berth__Image *about, Berth__Tenure tenure);
void image_draft_abandon(const char *name);
