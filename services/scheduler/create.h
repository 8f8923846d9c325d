/* New sandboxes: from the create command, and as the children of a fork. */
#pragma once

#include "commands.h"
#include "snapshots.h"

command_fn command_create;

/* What a create's template or snapshot, and size, come to. It starts out zeroed. */
struct source {
    struct snapshot snapshot;
    char digest[80];
    Berth__Resources resources;
    bool boot;
};
int source_find(struct txn *txn, const char *organization_id, const char *project_id,
                const Berth__CreateSandbox *asked, struct source *out, struct error *err);
void source_done(struct source *source);

struct birth {
    const char *organization_id, *project_id;
    /* Of its create operation, and of the fork that is part of; the second may be NULL. */
    const char *operation_id, *fork_id;
    /* The sealed env in `asked` is bound to this. */
    const Berth__Command *command;
    /* The size, the policies and the metadata here are final. */
    const Berth__CreateSandbox *asked;
    const char *metadata_json;
    /* What it starts from; NULL for the template in `asked`. Its env lies under the one that was asked for.
     */
    const struct snapshot *snapshot;
    bool boot;
    /* May be NULL. */
    const char *parent_id;
    /* Of its template. */
    const char *digest;
    /* The request as it came, if its image is still being pulled; or NULL. */
    const Berth__CreateSandbox *awaited;
};

/* Refuses without having changed anything. The caller frees *operation. */
int sandbox_create(struct txn *txn, const struct birth *birth, Berth__Operation **operation,
                   struct error *err);

/* Keeps others from taking the name until this transaction ends. It comes before any node's lock. */
void name_lock(struct db *db, const char *project_id, const char *name);

/* `pairs` over the JSON object `old`, which may be NULL. The caller frees *out. */
int metadata_merge(const char *old, Berth__Pair *const *pairs, size_t count, char **out, struct error *err);

/* Replaces the names of the credentials that the sandbox gets. */
void credentials_assign(struct db *db, const char *sandbox_id, char *const *names, size_t count);
