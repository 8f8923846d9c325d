#include "pieces.h"

#include <zstd.h>

#include "crew.h"
#include "keys.h"
#include "store.h"

/* One ranged read takes neighbouring pieces, and the gaps between them where those cost less than a request.
 */
#define RANGE_MAX (SCRATCH_SIZE - 2 * WINDOW_BYTES)
#define GAP_MAX (256 * KIB)

struct reading {
    const Berth__Manifest *manifest;
    /* By pack. */
    const struct secret_key *keys;
    /* By pack and offset; and where each range begins among them, and the last ends. */
    const Berth__Piece **pieces;
    const size_t *ranges;
    piece_fn *take;
    void *ctx;
};

void pieces_add(struct pieces *pieces, const Berth__StoredFile *file, const bool *skipped) {
    if (!file)
        return;
    pieces->items = xrealloc(pieces->items, pieces->count + file->n_pieces + 1, sizeof(void *));
    for (size_t i = 0; i < file->n_pieces; i++)
        if (file->pieces[i]->data_mask.len && !(skipped && skipped[file->pieces[i]->pack]))
            pieces->items[pieces->count++] = file->pieces[i];
}

void pieces_done(struct pieces *pieces) {
    free(pieces->items);
}

static int by_place(const void *a, const void *b) {
    const Berth__Piece *first = *(const Berth__Piece *const *)a, *second = *(const Berth__Piece *const *)b;
    if (first->pack != second->pack)
        return first->pack < second->pack ? -1 : 1;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

static bool joins(const Berth__Piece *first, const Berth__Piece *last, const Berth__Piece *next) {
    uint64_t end = last->offset + last->length;
    bool repeats = next->offset == last->offset && next->length == last->length &&
                   memcmp(next->sha256.data, last->sha256.data, sizeof(struct sha256)) == 0;
    return next->pack == first->pack &&
           (repeats || (next->offset >= end && next->offset - end <= GAP_MAX &&
                        next->offset - first->offset + next->length <= RANGE_MAX));
}

/* Decrypts in place. */
static int unpack(const struct reading *reading, const Berth__Piece *piece, uint8_t *box, uint8_t *out,
                  struct error *err) {
    static _Thread_local ZSTD_DCtx *decompressor;
    decompressor = decompressor ?: checked(ZSTD_createDCtx());
    struct mask data = mask_from(piece->data_mask);
    size_t size = piece->length - ENCRYPTED_EXTRA;
    /* The manifest's hash is the associated data, so a piece from anywhere else fails too. */
    if (!box_decrypt(&reading->keys[piece->pack], (struct bytes){piece->sha256.data, piece->sha256.len}, box,
                     size) ||
        ZSTD_decompressDCtx(decompressor, out, WINDOW_BYTES, box + ENCRYPTED_HEAD, size) !=
            pages_total(MASK_SET(data)) * PAGE_BYTES)
        return error_set(err, -EBADMSG, "the stored data of %s is damaged at byte %ju",
                         reading->manifest->packs[piece->pack]->id, (uintmax_t)piece->offset);
    return 0;
}

static int read_range(void *arg, size_t index, uint8_t *scratch, struct error *err) {
    const struct reading *reading = arg;
    const Berth__Piece **first = reading->pieces + reading->ranges[index],
                       **last = reading->pieces + reading->ranges[index + 1] - 1;
    const char *pack_id = reading->manifest->packs[(*first)->pack]->id;
    uint64_t start = (*first)->offset;
    uint8_t *range = scratch + WINDOW_BYTES;
    int r = store->get_range(PACK_KEY(pack_id), start, (*last)->offset + (*last)->length - start, range, err);
    if (r == -ENOENT)
        return error_set(err, r, "the data of %s is missing from the object store", pack_id);
    if (r < 0)
        return r;
    for (const Berth__Piece **at = first; at <= last; at++) {
        /* Windows with the same content can share a piece, which is then unpacked already. */
        bool repeats = at > first && at[0]->offset == at[-1]->offset;
        if (!repeats && unpack(reading, *at, range + ((*at)->offset - start), scratch, err) < 0)
            return err->code;
        if (reading->take && reading->take(reading->ctx, *at, scratch, err) < 0)
            return err->code;
    }
    return 0;
}

int pieces_read(const char *organization_id, const Berth__Manifest *manifest, struct pieces *pieces,
                piece_fn *take, void *ctx, struct error *err) {
    if (pieces->count == 0)
        return 0;
    AUTO(bytes_wipe)
    struct bytes secrets = {xcalloc(manifest->n_packs, sizeof(struct secret_key)),
                            manifest->n_packs * sizeof(struct secret_key)};
    struct secret_key *keys = (struct secret_key *)secrets.data;
    for (size_t i = 0; i < manifest->n_packs; i++) {
        struct id key_id = id_from(manifest->packs[i]->key_id);
        if (snapshot_key(organization_id, &key_id, manifest->packs[i]->id, &keys[i], err) < 0)
            return err->code;
    }

    const Berth__Piece **items = pieces->items;
    AUTO_FREE size_t *ranges = xcalloc(pieces->count + 1, sizeof *ranges);
    size_t range_count = 0;
    qsort(items, pieces->count, sizeof(void *), by_place);
    for (size_t i = 0; i < pieces->count; i++)
        if (i == 0 || !joins(items[ranges[range_count - 1]], items[i - 1], items[i]))
            ranges[range_count++] = i;
    ranges[range_count] = pieces->count;
    return crew_run(range_count, read_range, &(struct reading){manifest, keys, items, ranges, take, ctx},
                    err);
}
