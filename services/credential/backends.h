/*
 * Where values are kept, and who holds an organization's key. All of it blocks, and runs on a database
 * worker. A refusal is ERR_FORBIDDEN. -EAGAIN is anything that says nothing about the value or the key.
 */
#pragma once

#include "db/db.h"

/* A row of `secrets`. */
struct secret_ref {
    const char *organization_id, *id;
};

struct vault {
    const char *name;
    /* Fails, naming the settings, if the operator has not set it up. */
    int (*check)(struct error *err);
    int (*put)(struct db *db, struct secret_ref ref, struct bytes value, struct error *err);
    /* The caller wipes *value. */
    int (*get)(struct db *db, struct secret_ref ref, struct bytes *value, struct error *err);
    /* One that is not there has been removed. */
    int (*remove)(struct secret_ref ref, struct error *err);
};
extern const struct vault builtin_vault, hashicorp_vault, aws_vault;

/* What is wrapped opens only with the same `context`. The caller wipes *out. */
typedef int wrap_fn(const char *key, const char *context, struct bytes in, struct bytes *out,
                    struct error *err);
struct key_holder {
    const char *name;
    int (*check)(struct error *err);
    /* Those that a key's name may have. */
    const char *characters;
    wrap_fn *wrap, *unwrap;
};
extern const struct key_holder hashicorp_transit, aws_kms;
