/*
 * A disk in the making, and the config that goes with it. A step's result is a snapshot, labelled with a hash
 * of the step and of the snapshot before it. A sandbox is made only for a step that has none yet.
 */
#pragma once

#include "base/id.h"
#include "crypto/crypto.h"
#include "words.h"
#include "json/json.h"

/* Starts out zeroed. */
struct stage {
    /* The disk is the snapshot's, or without one the template's. */
    char template[80];
    struct id snapshot_id;
    /* It has that disk, if there is one. */
    struct id sandbox_id;
    /* As the API has them. */
    json_t *resources, *config;
    /* It is the empty template's disk, with no step yet. */
    bool is_blank;
    /* Its next sandbox is to reach nothing. */
    bool is_offline;
};

/* These three give a zeroed stage its start. The first fails with ERR_NOT_FOUND if there is no such template.
 */
int stage_from_template(struct stage *stage, const char *reference, struct error *err);
int stage_from_snapshot(struct stage *stage, const char *snapshot_id, struct error *err);
void stage_from_stage(struct stage *stage, struct stage *earlier);

/* Of its config. The second takes the value over. */
const char *stage_get(const struct stage *stage, const char *key);
void stage_set(struct stage *stage, const char *key, json_t *value);

/* Changes the disk of the stage's sandbox. */
typedef int step_fn(struct stage *stage, void *ctx, struct error *err);
/* `inputs`, which it takes over, is all that the result depends on but the disk before. */
int stage_step(struct stage *stage, json_t *inputs, step_fn *step, void *ctx, struct error *err);

/* word_expand(), within a limit for the whole build. */
char *stage_expand(const char *word, struct scope scope, struct error *err);
/* Says which hosts its sandbox has been refused, if any. */
void stage_note_refusals(const struct stage *stage);

/* After these it has a sandbox, a snapshot, and no sandbox. */
int stage_open(struct stage *stage, struct error *err);
int stage_seal(struct stage *stage, struct error *err);
void stage_close(struct stage *stage);
void stage_done(struct stage *stage);

/* The label of what depends on `inputs`, which it takes over. */
struct sha256_hex cache_label(json_t *inputs);
/* The newest snapshot of the cache that has the label, or an empty id. */
int cache_find(const char *label, struct id *out, struct error *err);
/* A disk snapshot of any sandbox, as one of the cache. */
int sandbox_snapshot(const char *sandbox_id, const char *label, struct id *out, struct error *err);
/* Takes the create's fields over. *id is set as soon as it exists, even if it then fails. */
int sandbox_create(json_t *fields, struct id *id, struct error *err);
/* Clears the id, which may be empty. What is missed here the edge deletes. */
void sandbox_delete(struct id *id);
