/* Sends picks to a sandbox, as one layer. */
#pragma once

#include "picks.h"
#include "tar/layer.h"

/* What takes the place of the files' own attributes. */
struct overrides {
    /* With -1 files of the context become root's, and any others keep their owners. */
    int64_t uid, gid;
    bool from_context;
    /* For mode_apply(), or "". It does not apply to what is unpacked. */
    const char *mode;
};

/* NULL on failure. */
struct upload *upload_new(struct overrides overrides, struct error *err);
void upload_free(struct upload *upload);
DEFINE_CLEANUP(struct upload, upload_free)

int upload_add(struct upload *upload, const struct pick *pick, const char *path, struct error *err);
/* Those that are implied, or all the others, below that directory. */
int upload_add_picks(struct upload *upload, const struct picks *picks, bool implied, const char *directory,
                     struct error *err);
/* With the overrides' owner or else root's, and the present time. */
int upload_add_directory(struct upload *upload, const char *path, mode_t mode, struct error *err);

/* Once. If nothing has been added, nothing is sent. */
int upload_send(struct upload *upload, const char *sandbox_id, enum layer_mode mode, struct error *err);
