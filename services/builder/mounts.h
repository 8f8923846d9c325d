/*
 * The mounts of one RUN. The files of a bind or a cache are copied to a hidden place on the sandbox's disk,
 * and a secret to its memory. All of that is gone before the step's snapshot is taken.
 */
#pragma once

#include "mount_spec.h"
#include "picks.h"
#include "steps.h"

/* Starts out zeroed. */
struct mounts {
    struct mount {
        /* Its target has been made absolute. */
        struct mount_spec spec;
        /* Borrowed. NULL for the context, and for a cache that starts empty. */
        struct stage *from;
        struct picks picks;
        /* Its name in BUILD_STAGING, which for a cache is its label too. */
        struct sha256_hex name;
    } *items;
    size_t count;
    /* Some are mounted; some hold what must not stay on the disk even when deleted; some are secrets. */
    bool are_attached, need_wipe, have_secret;
};
void mounts_done(struct mounts *mounts);

/* In this order. The first reads the instruction's flags. */
int mounts_read(struct mounts *mounts, const struct scene *scene, const struct instruction *instruction,
                struct error *err);
/* Appends what the step's result depends on to the array `inputs`. A secret's value is no part of that. */
int mounts_prepare(struct mounts *mounts, struct stage *const *sources, json_t *inputs, struct error *err);
/* Adds the secrets that are variables to `env`. */
int mounts_attach(struct mounts *mounts, const char *sandbox_id, json_t *env, struct error *err);
void mounts_collect_caches(const struct mounts *mounts, const char *sandbox_id);
int mounts_detach(const struct mounts *mounts, const char *sandbox_id, struct error *err);
