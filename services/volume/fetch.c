#include "fetch.h"

#include <zstd.h>

#include "base/pb.h"
#include "cache.h"
#include "crew.h"
#include "keys.h"
#include "manifest.h"
#include "model/spec.h"
#include "pool/pool.h"
#include "store.h"
#include "template.h"

/* One ranged read takes neighbouring pieces, and the gaps between them where those cost less than a request.
 */
#define RANGE_MAX (SCRATCH_SIZE - 2 * WINDOW_BYTES)
#define GAP_MAX (256 * KIB)

struct decoding {
    const Berth__Manifest *manifest;
    const Berth__StoredFile *file;
    int fd;
    /* By pack. */
    const struct secret_key *keys;
    /* Those with data, by pack and offset; and where each range begins among them, and the last ends. */
    const Berth__Piece **pieces;
    size_t *ranges;
};

static int by_place(const void *a, const void *b) {
    const Berth__Piece *first = *(const Berth__Piece *const *)a, *second = *(const Berth__Piece *const *)b;
    if (first->pack != second->pack)
        return first->pack < second->pack ? -1 : 1;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

/* Decrypts in place. */
static int unpack(const struct decoding *decoding, const Berth__Piece *piece, uint8_t *box, uint8_t *out,
                  struct error *err) {
    static _Thread_local ZSTD_DCtx *decompressor;
    decompressor = decompressor ?: checked(ZSTD_createDCtx());
    struct mask data = mask_from(piece->data_mask);
    size_t size = piece->length - ENCRYPTED_EXTRA;
    /* The manifest's hash is the associated data, so a piece from anywhere else fails too. */
    if (!box_decrypt(&decoding->keys[piece->pack], (struct bytes){piece->sha256.data, piece->sha256.len}, box,
                     size) ||
        ZSTD_decompressDCtx(decompressor, out, WINDOW_BYTES, box + ENCRYPTED_HEAD, size) !=
            pages_total(MASK_SET(data)) * PAGE_BYTES)
        return error_set(err, -EBADMSG, "the stored data of %s is damaged at byte %ju",
                         decoding->manifest->packs[piece->pack]->id, (uintmax_t)piece->offset);
    return 0;
}

static int write_piece(int fd, const Berth__Piece *piece, const uint8_t *pages, struct error *err) {
    struct mask data = mask_from(piece->data_mask);
    RUN_FOREACH (run, MASK_SET(data), WINDOW_PAGES) {
        if (write_at(fd, pages, run.count * PAGE_BYTES,
                     piece->window * WINDOW_BYTES + run.first * PAGE_BYTES) < 0)
            return error_errno(err, "cannot write to the pool");
        pages += run.count * PAGE_BYTES;
    }
    return 0;
}

static int decode_range(void *arg, size_t index, uint8_t *scratch, struct error *err) {
    const struct decoding *decoding = arg;
    const Berth__Piece **first = decoding->pieces + decoding->ranges[index],
                       **last = decoding->pieces + decoding->ranges[index + 1] - 1;
    const char *pack_id = decoding->manifest->packs[(*first)->pack]->id;
    uint64_t start = (*first)->offset;
    uint8_t *range = scratch + WINDOW_BYTES;
    int r = store->get_range(PACK_KEY(pack_id), start, (*last)->offset + (*last)->length - start, range, err);
    if (r < 0)
        return r == -ENOENT ? error_set(err, r, "the data of %s is missing from the object store", pack_id)
                            : r;
    for (const Berth__Piece **at = first; at <= last; at++) {
        /* Windows with the same content can share a piece, which is then unpacked already. */
        bool repeats = at > first && at[0]->offset == at[-1]->offset;
        if ((!repeats && unpack(decoding, *at, range + ((*at)->offset - start), scratch, err) < 0) ||
            write_piece(decoding->fd, *at, scratch, err) < 0)
            return err->code;
    }
    return 0;
}

static bool joins(const Berth__Piece *first, const Berth__Piece *last, const Berth__Piece *next) {
    uint64_t end = last->offset + last->length;
    bool repeats = next->offset == last->offset && next->length == last->length &&
                   memcmp(next->sha256.data, last->sha256.data, sizeof(struct sha256)) == 0;
    return next->pack == first->pack &&
           (repeats || (next->offset >= end && next->offset - end <= GAP_MAX &&
                        next->offset - first->offset + next->length <= RANGE_MAX));
}

/* Adds the pages that one kind of mask names. */
static void add_masked(struct pages *pages, const Berth__StoredFile *file, bool zeros) {
    for (size_t i = 0; i < file->n_pieces; i++) {
        struct mask mask = mask_from(zeros ? file->pieces[i]->zero_mask : file->pieces[i]->data_mask);
        RUN_FOREACH (run, MASK_SET(mask), WINDOW_PAGES)
            pages_add(pages, file->pieces[i]->window * WINDOW_PAGES + run.first, run.count);
    }
}

static int write_data(struct decoding decoding, struct error *err) {
    const Berth__StoredFile *file = decoding.file;
    AUTO_FREE const Berth__Piece **pieces = decoding.pieces = xcalloc(file->n_pieces + 1, sizeof(void *));
    AUTO_FREE size_t *ranges = decoding.ranges = xcalloc(file->n_pieces + 1, sizeof *ranges);
    size_t count = 0, range_count = 0;
    for (size_t i = 0; i < file->n_pieces; i++)
        if (file->pieces[i]->data_mask.len)
            pieces[count++] = file->pieces[i];
    qsort(pieces, count, sizeof(void *), by_place);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || !joins(pieces[ranges[range_count - 1]], pieces[i - 1], pieces[i]))
            ranges[range_count++] = i;
    ranges[range_count] = count;
    return crew_run(range_count, decode_range, &decoding, err);
}

static int check_room(const Berth__StoredFile *file, struct error *err) {
    AUTO_PAGES struct pages data = pages_new(file->size);
    add_masked(&data, file, false);
    return pool_check_room("snapshot", (int64_t)(pages_total(&data) * PAGE_BYTES / MIB), err);
}

/* `fd` is an empty file. `origin` is -1 for one of zeros. */
static int decode(const char *organization_id, const Berth__Manifest *manifest, const Berth__StoredFile *file,
                  int origin, int fd, struct error *err) {
    if (!file)
        return error_set(err, -EBADMSG, "the manifest of %s lacks a file", manifest->packs[0]->id);
    if (fd < 0 || (origin >= 0 && file_clone_into(origin, fd) < 0) || ftruncate(fd, (off_t)file->size) < 0)
        return error_errno(err, "cannot write to the pool");
    if (check_room(file, err) < 0)
        return err->code;
    AUTO_PAGES struct pages zeros = pages_new(file->size);
    add_masked(&zeros, file, true);
    RUN_FOREACH (run, &zeros, SIZE_MAX)
        if (punch_hole(fd, run.first * PAGE_BYTES, run.count * PAGE_BYTES) < 0)
            return error_errno(err, "cannot write to the pool");

    AUTO(bytes_wipe)
    struct bytes secrets = {xcalloc(manifest->n_packs, sizeof(struct secret_key)),
                            manifest->n_packs * sizeof(struct secret_key)};
    struct secret_key *keys = (struct secret_key *)secrets.data;
    for (size_t i = 0; i < manifest->n_packs; i++) {
        struct id key_id = id_from(manifest->packs[i]->key_id);
        if (snapshot_key(organization_id, &key_id, manifest->packs[i]->id, &keys[i], err) < 0)
            return err->code;
    }
    if (write_data((struct decoding){manifest, file, fd, keys}, err) < 0)
        return err->code;
    /* Its last page was written whole. */
    return file->size % PAGE_BYTES && ftruncate(fd, (off_t)file->size) < 0
               ? error_errno(err, "cannot write to the pool")
               : 0;
}

struct origin {
    const char *organization_id;
    const Berth__Stored *stored;
};

static int fill_base(const void *arg, int fd, struct error *err) {
    const struct origin *origin = arg;
    AUTO(manifest_done) struct manifest base = {0};
    return manifest_read(origin->organization_id, origin->stored, &base, err)
               ?: decode(origin->organization_id, base.content, base.content->memory, -1, fd, err);
}

/* The scheduler bounds how deep this goes, and the hashes rule out a circle. */
static int fill_template(const void *arg, int fd, struct error *err) {
    const struct origin *origin = arg;
    AUTO(manifest_done) struct manifest read = {0};
    if (manifest_read(origin->organization_id, origin->stored, &read, err) < 0)
        return err->code;
    const Berth__Image *image = read.content->image;
    AUTO_CLOSE int parent =
        fetch_template(origin->organization_id, image->template_digest, image->template_disk, err);
    return parent < 0 ? parent
                      : decode(origin->organization_id, read.content, read.content->disk, parent, fd, err);
}

static int open_stored(struct origin origin, const char *file, fill_fn *fill, struct error *err) {
    if (!id_valid(origin.organization_id, "org_") || !id_valid(origin.stored->id, SNAPSHOT_ID_PREFIX))
        return error_set(err, -EINVAL, "a stored snapshot's id is malformed");
    return cache_open(POOL_CACHE_NAME(origin.organization_id, origin.stored->id), file, fill, &origin, err);
}

int fetch_template(const char *organization_id, const char *digest, const Berth__Stored *disk,
                   struct error *err) {
    return disk ? open_stored((struct origin){organization_id, disk}, POOL_DISK, fill_template, err)
                : template_open(digest, err);
}

const char *base_owner(const Berth__Image *image) {
    return image->template_disk ? image->organization_id : SHARED_ORGANIZATION;
}

/* The node that booted it may still have it. */
static int open_base(const Berth__Manifest *manifest, struct error *err) {
    const char *name = manifest->image->base_id;
    AUTO_PB Berth__ImageRecord *record = NULL;
    int fd = image_name_valid(name) && image_record_read(name, &record, err) == 0
                 ? open(POOL_PATH(POOL_IMAGES, name, POOL_MEMORY), O_RDONLY | O_CLOEXEC)
                 : -1;
    return fd >= 0 ? fd
                   : open_stored((struct origin){base_owner(manifest->image), manifest->stored_base},
                                 POOL_MEMORY, fill_base, err);
}

static int fetch_file(const Berth__Transfer *transfer, const Berth__Manifest *manifest,
                      const Berth__StoredFile *file, const char *name, int origin, struct error *err) {
    /* Emptied first, since an earlier process may have got halfway. */
    AUTO_CLOSE int fd =
        open(POOL_PATH(POOL_IMAGES, transfer->directory, name), O_WRONLY | O_TRUNC | O_CLOEXEC);
    return decode(transfer->organization_id, manifest, file, origin, fd, err);
}

static int fetch_memory(const Berth__Transfer *transfer, const Berth__Manifest *manifest, struct error *err) {
    AUTO_CLOSE int base = -1;
    if ((manifest->stored_base && (base = open_base(manifest, err)) < 0) ||
        fetch_file(transfer, manifest, manifest->memory, POOL_MEMORY, base, err) < 0 ||
        fetch_file(transfer, manifest, manifest->state, POOL_STATE, -1, err) < 0)
        return err->code;
    AUTO_PAGES struct pages changed = pages_new(manifest->memory->size);
    add_masked(&changed, manifest->memory, false);
    add_masked(&changed, manifest->memory, true);
    return pages_write(&changed, POOL_PATH(POOL_IMAGES, transfer->directory, POOL_CHANGED), err);
}

int fetch_image(const Berth__Transfer *transfer, Berth__Image **out, struct error *err) {
    AUTO(manifest_done) struct manifest read = {0};
    if (manifest_read(transfer->organization_id, transfer->fetch, &read, err) < 0)
        return err->code;
    const Berth__Manifest *manifest = read.content;
    AUTO_CLOSE int origin = fetch_template(transfer->organization_id, manifest->image->template_digest,
                                           manifest->image->template_disk, err);
    if (origin < 0 || fetch_file(transfer, manifest, manifest->disk, POOL_DISK, origin, err) < 0 ||
        (manifest->image->kind == KIND(FULL) && fetch_memory(transfer, manifest, err) < 0))
        return err->code;
    *out = pb_copy(&manifest->image->base);
    return 0;
}
