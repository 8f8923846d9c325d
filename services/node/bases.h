/*
 * Base snapshots: a template booted once at one size. One is made when it is first wanted, however
 * many want it, and kept while it is held. Of the rest, the node.max_idle_bases most recent stay.
 */
#pragma once

#include "base/id.h"
#include "base/loop.h"
#include "common.pb-c.h"

/* A hold on a base. It is embedded in its owner, and starts out zeroed. */
struct base_hold {
    struct base *base;
    done_fn *done;
    void *ctx;
    struct base_hold *prev, *next;
};

/* Blocks; only at start. */
void bases_recover(void);

/* True if the base is ready. If not, `done` runs later, and on failure the hold has been released. */
bool base_acquire(struct base_hold *hold, const char *template_digest, const Berth__Resources *resources,
                  done_fn *done, void *ctx);
/* For a VM that already runs from that base. */
void base_retain(struct base_hold *hold, const char *base_id);
void base_release(struct base_hold *hold);

const char *base_id(const struct base_hold *hold);
