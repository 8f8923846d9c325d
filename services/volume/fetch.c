#include "fetch.h"

#include "base/id.h"
#include "base/pb.h"
#include "cache.h"
#include "manifest.h"
#include "model/spec.h"
#include "pieces.h"
#include "pool/pool.h"
#include "template.h"

static int write_piece(void *file, const Berth__Piece *piece, const uint8_t *pages, struct error *err) {
    int fd = *(int *)file;
    struct mask data = mask_from(piece->data_mask);
    RUN_FOREACH (run, MASK_SET(data), WINDOW_PAGES) {
        if (write_at(fd, pages, run.count * PAGE_BYTES,
                     piece->window * WINDOW_BYTES + run.first * PAGE_BYTES) < 0)
            return error_errno(err, "cannot write to the pool");
        pages += run.count * PAGE_BYTES;
    }
    return 0;
}

/* Adds the pages that one kind of mask names. */
static void add_masked(struct pages *pages, const Berth__StoredFile *file, bool zeros) {
    for (size_t i = 0; i < file->n_pieces; i++) {
        struct mask mask = mask_from(zeros ? file->pieces[i]->zero_mask : file->pieces[i]->data_mask);
        RUN_FOREACH (run, MASK_SET(mask), WINDOW_PAGES)
            pages_add(pages, file->pieces[i]->window * WINDOW_PAGES + run.first, run.count);
    }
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

    AUTO(pieces_done) struct pieces pieces = {0};
    pieces_add(&pieces, file, NULL);
    if (pieces_read(organization_id, manifest, &pieces, write_piece, &fd, err) < 0)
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

static int decode_disk(const char *organization_id, const Berth__Manifest *manifest, int fd,
                       struct error *err) {
    const Berth__Image *image = manifest->image;
    AUTO_CLOSE int template = -1;
    if (!manifest->whole_disk &&
        (template = fetch_template(organization_id, image->template_digest, image->template_disk, err)) < 0)
        return err->code;
    return decode(organization_id, manifest, manifest->disk, template, fd, err);
}

/* The scheduler bounds how deep this goes, and the hashes rule out a circle. */
static int fill_template(const void *arg, int fd, struct error *err) {
    const struct origin *origin = arg;
    AUTO(manifest_done) struct manifest read = {0};
    if (manifest_read(origin->organization_id, origin->stored, &read, err) < 0)
        return err->code;
    return decode_disk(origin->organization_id, read.content, fd, err);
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

/* Emptied first, since an earlier process may have got halfway. */
static int open_file(const Berth__Transfer *transfer, const char *name) {
    return open(POOL_PATH(POOL_IMAGES, transfer->directory, name), O_WRONLY | O_TRUNC | O_CLOEXEC);
}

static int fetch_file(const Berth__Transfer *transfer, const Berth__Manifest *manifest,
                      const Berth__StoredFile *file, const char *name, int origin, struct error *err) {
    AUTO_CLOSE int fd = open_file(transfer, name);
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
    Berth__Image image = *manifest->image;
    if (transfer->disk_only) {
        image.kind = KIND(DISK);
        image.base_id = "";
    }
    AUTO_CLOSE int disk = open_file(transfer, POOL_DISK);
    if (decode_disk(transfer->organization_id, manifest, disk, err) < 0 ||
        (image.kind == KIND(FULL) && fetch_memory(transfer, manifest, err) < 0))
        return err->code;
    *out = pb_copy(&image.base);
    return 0;
}
