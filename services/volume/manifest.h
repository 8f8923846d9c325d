/* A stored snapshot's manifest: see schemas/stored.proto. These block. */
#pragma once

#include "base/fs.h"
#include "crypto/crypto.h"
#include "pool/pages.h"
#include "stored.pb-c.h"

#define WINDOW_BYTES MIB
#define WINDOW_PAGES (WINDOW_BYTES / PAGE_BYTES)
/* Above what zstd makes of any window. */
#define PIECE_MAX (WINDOW_BYTES + 8 * KIB)

#define MANIFEST_KEY(id) PATH("snapshots/%s/manifest", id)
#define PACK_KEY(id) PATH("snapshots/%s/data", id)

struct manifest {
    Berth__Manifest *content;
    struct sha256 hash;
    uint64_t size;
};
void manifest_done(struct manifest *manifest);

/* What it gives is authentic and well-formed. An empty `manifest_sha256` accepts any hash. */
int manifest_read(const char *organization_id, const Berth__Stored *stored, struct manifest *out,
                  struct error *err);
/* Under the key of the first pack. Sets all but the content. */
int manifest_write(const char *organization_id, const Berth__Manifest *content, struct manifest *out,
                   struct error *err);

/* The disk, the memory and the state, in that order. Any may be NULL. */
enum {
    MANIFEST_FILE_COUNT = 3
};
const Berth__StoredFile *manifest_file(const Berth__Manifest *manifest, size_t index);
#define PIECE_FOREACH(piece, manifest)                                                                       \
    for (size_t file_ = 0; file_ < MANIFEST_FILE_COUNT; file_++)                                             \
        for (size_t at_ = 0;                                                                                 \
             manifest_file(manifest, file_) && at_ < manifest_file(manifest, file_)->n_pieces; at_++)        \
            for (const Berth__Piece *piece = manifest_file(manifest, file_)->pieces[at_]; piece; piece = NULL)

/* The pages of one window. `set` borrows from the struct. */
struct mask {
    uint64_t words[WINDOW_PAGES / 64];
};
struct mask mask_from(ProtobufCBinaryData bytes);
#define MASK_SET(mask) (&(struct pages){(mask).words, WINDOW_PAGES})
