/* Reads a stored snapshot's pieces, in as few requests as pays. This blocks. */
#pragma once

#include "manifest.h"

/* From several threads at once. `pages` are the piece's data pages, end to end. */
typedef int piece_fn(void *ctx, const Berth__Piece *piece, const uint8_t *pages, struct error *err);

/* Starts out zeroed, and borrows from a manifest. */
struct pieces {
    const Berth__Piece **items;
    size_t count;
};
/* Adds those of the file that have data. `file` may be NULL; so may `skipped`, which has a flag for each
 * pack. */
void pieces_add(struct pieces *pieces, const Berth__StoredFile *file, const bool *skipped);
void pieces_done(struct pieces *pieces);

/* Each is authenticated before `take`, which may be NULL, gets it. */
int pieces_read(const char *organization_id, const Berth__Manifest *manifest, struct pieces *pieces,
                piece_fn *take, void *ctx, struct error *err);
