/*
 * Serves a call with straight-line code on a thread, as a client of this edge's native routes in the caller's
 * name. Those calls stay inside the process.
 */
#pragma once

#include "base/fs.h"
#include "call.h"
#include "json/fields.h"

struct script {
    /* The script has it as a worker would: it leaves `status` and `result` there. Without them the answer is
     * 204. */
    struct call *call;
    /* For the next native call alone: its seed, the settings that it is to store, and a shorter wait. */
    struct id seed;
    const json_t *settings;
    int64_t wait_s;
};

typedef int script_fn(struct script *script, struct error *err);
void script_run(struct call *call, script_fn *run);

/* Takes `body` over, which may be NULL, as may `answer`. */
int native(struct script *script, const char *method, const char *path, json_t *body, json_t **answer,
           struct error *err);
/* The same for a lifecycle call. It fails unless the operation succeeds; *answer is set once one was
 * accepted. */
int native_operate(struct script *script, const char *method, const char *path, json_t *body, json_t **answer,
                   struct error *err);
/* Fails unless the operation in such an answer has succeeded. */
int operation_outcome(const json_t *answer, struct error *err);
/* What that operation came to. */
json_t *operation_result(const json_t *answer);
/* Of the call's sandbox. */
#define SANDBOX_PATH(script, rest) PATH("/v1/sandboxes/%s" rest, (script)->call->sandbox_id.text)

int script_query(struct script *script, void (*work)(struct db *db, const struct call *call, void *ctx),
                 void *ctx, struct error *err);

/* For a native handler, to free: the `settings` of the script that made its call, or "". */
char *e2b_to_store(const struct call *call);

/* Answers 501 if the field has a value other than false or an empty list. */
void field_unsupported(const struct fields *fields, const char *key, const char *feature);
