/* The pieces of earlier snapshots that an upload may refer to instead of storing them again. */
#pragma once

#include "manifest.h"

/* Starts out zeroed. */
struct peers {
    struct manifest *manifests;
    size_t count;
    /* In order of hash. */
    struct known_piece *pieces;
    size_t piece_count;
};

struct known_piece {
    const Berth__Piece *piece;
    const Berth__Pack *pack;
};

/* Blocks. A peer that is damaged or missing is left out. */
int peers_load(struct peers *peers, const char *organization_id, Berth__Stored *const *stored, size_t count,
               struct error *err);
void peers_done(struct peers *peers);

/* NULL if none has it. */
const struct known_piece *peers_find(const struct peers *peers, const struct sha256 *hash);
