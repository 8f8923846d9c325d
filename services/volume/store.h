/*
 * The object store that volume.store names. Everything here blocks, and may be called from any thread.
 *
 * An object appears whole or not at all, and is durable once the call that made it has returned.
 * Passing failures have been retried; -EAGAIN is one that lasted, and -ENOENT a missing object.
 */
#pragma once

#include <stdatomic.h>

#include "base/fs.h"

/* Before any thread starts. */
int store_open(struct error *err);
/* This thread's calls give up soon after the flag is set. It may be NULL. */
void store_heed(const atomic_bool *cancelled);
const atomic_bool *store_heeded(void);
/* Fails once it is. */
int store_check_wanted(struct error *err);

/* Writes one object in parts, which are numbered from 1 and may go in any order and at once. */
enum {
    PARTS_MAX = 10000,
    PART_MIN = 5 << 20
};
struct part {
    unsigned number;
    uint64_t offset;
    const void *data;
    size_t size;
};

struct object_status {
    uint64_t size;
    /* It changes whenever the object is written. */
    char version[128];
};

struct store {
    int (*get)(const char *key, size_t limit, struct bytes *out, struct error *err);
    int (*get_range)(const char *key, uint64_t offset, size_t size, void *out, struct error *err);
    int (*status)(const char *key, struct object_status *out, struct error *err);
    int (*put)(const char *key, const void *data, size_t size, struct error *err);
    /* With any unfinished upload of it. One that is missing has been removed. */
    int (*remove)(const char *key, struct error *err);

    /* Once one is complete, no unfinished upload of that key is left. */
    int (*begin)(const char *key, void **upload, struct error *err);
    int (*put_part)(void *upload, const struct part *part, struct error *err);
    int (*complete)(void *upload, unsigned part_count, struct error *err);
    /* Frees it, complete or not. */
    void (*end)(void *upload);
};
extern const struct store *store;

extern const struct store directory_store, s3_store;
int s3_open(const char *location, struct error *err);

/* Whether that result says that stored data is missing or damaged, where others say nothing about it. */
static inline bool is_damage(int result) {
    return result == -ENOENT || result == -EBADMSG;
}
