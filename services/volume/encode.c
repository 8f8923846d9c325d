#include "encode.h"

#include <zstd.h>

#include "base/pb.h"
#include "base/text.h"
#include "crew.h"

/* The quickest ordinary level: a suspend waits for it. */
enum {
    ZSTD_LEVEL = 1
};
_Static_assert(ZSTD_COMPRESSBOUND(WINDOW_BYTES) + ENCRYPTED_EXTRA <= PIECE_MAX, "a piece fits");

/* A piece, with room for what it points to. */
struct entry {
    Berth__Piece piece;
    struct mask data, zero;
    struct sha256 hash;
    /* NULL for the snapshot's own. */
    const Berth__Pack *pack;
};

struct encoding {
    struct source *source;
    /* Those that are not in a hole of each file. */
    struct pages data, origin_data;
    const struct peers *peers;
    const struct secret_key *key;
    struct pack *pack;
};

int source_open(struct source *source, const char *path, struct error *err) {
    struct stat status;
    if ((source->fd = open(path, O_RDONLY | O_CLOEXEC)) < 0 || fstat(source->fd, &status) < 0)
        return error_errno(err, "cannot open %s", path);
    source->size = status.st_size;
    /* Whole windows, so that each is a mask. */
    source->suspects = pages_new(roundup(source->size, WINDOW_BYTES));
    return 0;
}

void source_done(struct source *source) {
    close_at(&source->fd);
    close_at(&source->origin_fd);
    pages_done(&source->suspects);
    free(source->stored.pieces);
    free(source->entries);
}

static struct mask window_of(const struct pages *pages, uint64_t window) {
    return mask_from(pb_bytes(pages->words + window * WINDOW_PAGES / 64, sizeof(struct mask)));
}

/* Each page goes to its own place in the window's buffer. */
static int read_pages(int fd, uint64_t window, struct mask *wanted, uint8_t *buffer, struct error *err) {
    RUN_FOREACH (run, MASK_SET(*wanted), WINDOW_PAGES)
        if (read_at(fd, buffer + run.first * PAGE_BYTES, run.count * PAGE_BYTES,
                    window * WINDOW_BYTES + run.first * PAGE_BYTES) < 0)
            return error_errno(err, "cannot read the snapshot");
    return 0;
}

/* Fills in the entry's masks, and leaves its data pages end to end in `ours`. */
static int compare(const struct encoding *encoding, struct entry *entry, uint8_t *ours, uint8_t *theirs,
                   struct error *err) {
    const struct source *source = encoding->source;
    uint64_t window = entry->piece.window;
    struct mask suspects = window_of(&source->suspects, window), data = window_of(&encoding->data, window),
                origin_data = window_of(&encoding->origin_data, window);
    pages_intersect(MASK_SET(data), MASK_SET(suspects));
    pages_intersect(MASK_SET(origin_data), MASK_SET(suspects));
    if (read_pages(source->fd, window, &data, ours, err) < 0 ||
        read_pages(source->origin_fd, window, &origin_data, theirs, err) < 0)
        return err->code;
    uint8_t *end = ours;
    RUN_FOREACH (one, MASK_SET(suspects), 1) {
        const uint8_t *page = ours + one.first * PAGE_BYTES, *old = theirs + one.first * PAGE_BYTES;
        bool is_zero = !pages_has(MASK_SET(data), one.first) || page_is_zero(page);
        bool was_zero = !pages_has(MASK_SET(origin_data), one.first) || page_is_zero(old);
        if (is_zero && (!was_zero || source->origin_unseen))
            pages_add(MASK_SET(entry->zero), one.first, 1);
        if (is_zero || (!was_zero && memcmp(page, old, PAGE_BYTES) == 0))
            continue;
        pages_add(MASK_SET(entry->data), one.first, 1);
        if (end != page)
            memcpy(end, page, PAGE_BYTES);
        end += PAGE_BYTES;
    }
    return 0;
}

static int store_piece(const struct encoding *encoding, struct entry *entry, const uint8_t *data, size_t size,
                       uint8_t *box, struct error *err) {
    static _Thread_local ZSTD_CCtx *compressor;
    compressor = compressor ?: checked(ZSTD_createCCtx());
    size_t packed = ZSTD_compressCCtx(compressor, box + ENCRYPTED_HEAD, PIECE_MAX - ENCRYPTED_EXTRA, data,
                                      size, ZSTD_LEVEL);
    if (ZSTD_isError(packed))
        return error_set(err, -EIO, "cannot compress: %s", ZSTD_getErrorName(packed));
    box_encrypt(encoding->key, (struct bytes){entry->hash.bytes, sizeof entry->hash}, box, packed);
    entry->piece.length = packed + ENCRYPTED_EXTRA;
    return pack_append(encoding->pack, box, entry->piece.length, &entry->piece.offset, err);
}

static int encode_window(void *arg, size_t index, uint8_t *scratch, struct error *err) {
    const struct encoding *encoding = arg;
    struct entry *entry = &encoding->source->entries[index];
    if (compare(encoding, entry, scratch, scratch + WINDOW_BYTES, err) < 0)
        return err->code;
    if (pages_total(MASK_SET(entry->zero)))
        entry->piece.zero_mask = pb_bytes(&entry->zero, sizeof entry->zero);
    size_t size = pages_total(MASK_SET(entry->data)) * PAGE_BYTES;
    if (size == 0)
        return 0;
    entry->hash = sha256(scratch, size);
    entry->piece.data_mask = pb_bytes(&entry->data, sizeof entry->data);
    entry->piece.sha256 = pb_bytes(&entry->hash, sizeof entry->hash);
    const struct known_piece *known = peers_find(encoding->peers, &entry->hash);
    if (!known)
        return store_piece(encoding, entry, scratch, size, scratch + WINDOW_BYTES, err);
    entry->pack = known->pack;
    entry->piece.offset = known->piece->offset;
    entry->piece.length = known->piece->length;
    return 0;
}

/* Returns how many windows have a suspect. `entries` may be NULL. */
static size_t list_windows(const struct pages *suspects, struct entry *entries) {
    size_t count = 0;
    for (struct run run = {0}; (run = pages_next(suspects, run, 1)).count; count++) {
        if (entries) {
            entries[count].piece = (Berth__Piece)BERTH__PIECE__INIT;
            entries[count].piece.window = run.first / WINDOW_PAGES;
        }
        run.count = WINDOW_PAGES - run.first % WINDOW_PAGES;
    }
    return count;
}

int encode(struct source *source, const struct peers *peers, const struct secret_key *key, struct pack *pack,
           struct error *err) {
    AUTO_PAGES struct pages data = pages_new(source->suspects.count * PAGE_BYTES);
    AUTO_PAGES struct pages origin_data = pages_new(source->suspects.count * PAGE_BYTES);
    if (pages_add_data(&data, source->fd, err) < 0 ||
        (source->origin_fd >= 0 && pages_add_data(&origin_data, source->origin_fd, err) < 0))
        return err->code;
    size_t count = list_windows(&source->suspects, NULL);
    source->entries = xcalloc(count + 1, sizeof *source->entries);
    (void)list_windows(&source->suspects, source->entries);
    if (crew_run(count, encode_window, &(struct encoding){source, data, origin_data, peers, key, pack}, err) <
        0)
        return err->code;

    source->stored = (Berth__StoredFile)BERTH__STORED_FILE__INIT;
    source->stored.size = source->size;
    source->stored.pieces = xcalloc(count + 1, sizeof(void *));
    for (struct entry *entry = source->entries; entry < source->entries + count; entry++)
        if (entry->piece.data_mask.len || entry->piece.zero_mask.len)
            source->stored.pieces[source->stored.n_pieces++] = &entry->piece;
    return 0;
}

void encode_list_packs(struct source *source, Berth__Manifest *manifest) {
    for (size_t i = 0; i < source->stored.n_pieces; i++) {
        struct entry *entry = (struct entry *)source->stored.pieces[i];
        uint32_t *index = &entry->piece.pack;
        while (entry->pack && *index < manifest->n_packs &&
               !streq(manifest->packs[*index]->id, entry->pack->id))
            ++*index;
        if (*index < manifest->n_packs)
            continue;
        manifest->packs = xrealloc(manifest->packs, ++manifest->n_packs, sizeof(void *));
        manifest->packs[*index] = (Berth__Pack *)entry->pack;
    }
}
