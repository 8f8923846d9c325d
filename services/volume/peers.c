#include "peers.h"

#include "base/log.h"
#include "store.h"

enum {
    PEERS_MAX = 16,
    /* A pack stays whole for as long as any piece of it is used. One of which a snapshot uses less
     * than this share is not used again, so a long-lived sandbox leaves its old packs behind. */
    WORTHWHILE_SHARE = 4
};

static int by_hash(const void *a, const void *b) {
    return memcmp(((const struct known_piece *)a)->piece->sha256.data,
                  ((const struct known_piece *)b)->piece->sha256.data, sizeof(struct sha256));
}

static int take_pieces(struct peers *peers, const Berth__Manifest *manifest, struct error *err) {
    AUTO_FREE uint64_t *used = xcalloc(manifest->n_packs, sizeof *used);
    size_t count = 0;
    PIECE_FOREACH (piece, manifest) {
        used[piece->pack] += piece->length;
        count++;
    }
    for (size_t i = 0; i < manifest->n_packs; i++) {
        const Berth__Pack *pack = manifest->packs[i];
        struct object_status object = {0};
        if (used[i] && used[i] >= pack->size / WORTHWHILE_SHARE &&
            store->status(PACK_KEY(pack->id), &object, err) < 0 && !is_damage(err->code))
            return err->code;
        used[i] = object.size && object.size == pack->size;
    }
    peers->pieces = xrealloc(peers->pieces, peers->piece_count + count + 1, sizeof *peers->pieces);
    PIECE_FOREACH (piece, manifest)
        if (piece->data_mask.len && used[piece->pack])
            peers->pieces[peers->piece_count++] = (struct known_piece){piece, manifest->packs[piece->pack]};
    return 0;
}

int peers_load(struct peers *peers, const char *organization_id, Berth__Stored *const *stored, size_t count,
               struct error *err) {
    peers->manifests = xcalloc(PEERS_MAX, sizeof *peers->manifests);
    for (size_t i = 0; i < MIN(count, PEERS_MAX); i++) {
        struct manifest *manifest = &peers->manifests[peers->count];
        int r = manifest_read(organization_id, stored[i], manifest, err);
        peers->count += r == 0;
        if (is_damage(r))
            log_warning("%s", err->message);
        else if (r < 0 || take_pieces(peers, manifest->content, err) < 0)
            return err->code;
    }
    if (peers->pieces)
        qsort(peers->pieces, peers->piece_count, sizeof *peers->pieces, by_hash);
    return 0;
}

void peers_done(struct peers *peers) {
    while (peers->count)
        manifest_done(&peers->manifests[--peers->count]);
    free(peers->manifests);
    free(peers->pieces);
}

const struct known_piece *peers_find(const struct peers *peers, const struct sha256 *hash) {
    struct known_piece wanted = {&(Berth__Piece){.sha256.data = (uint8_t *)hash}};
    return peers->pieces ? bsearch(&wanted, peers->pieces, peers->piece_count, sizeof wanted, by_hash) : NULL;
}
