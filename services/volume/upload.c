#include "upload.h"

#include "base/log.h"
#include "base/pb.h"
#include "base/text.h"
#include "encode.h"
#include "extents.h"
#include "fetch.h"
#include "keys.h"
#include "model/spec.h"
#include "pool/pool.h"
#include "store.h"
#include "turns.h"
#include "verify.h"

struct job {
    const char *organization_id, *id;
    Berth__Image *image;
    /* In the order of manifest_file(). */
    struct source files[MANIFEST_FILE_COUNT];
    struct peers peers;
    Berth__Stored *stored_base;
    bool whole_disk;
    /* See Upload in node.proto. */
    int64_t check;

    /* The results. */
    struct manifest written;
    uint64_t pack_size;
    struct strings needs;
    bool peer_is_damaged;
};

static struct job job_new(const char *organization_id, const char *id, Berth__Image *image) {
    return (struct job){organization_id, id, image, {SOURCE_NONE, SOURCE_NONE, SOURCE_NONE}};
}

static void job_done(struct job *job) {
    for (size_t i = 0; i < MANIFEST_FILE_COUNT; i++)
        source_done(&job->files[i]);
    peers_done(&job->peers);
    strings_done(&job->needs);
}

static int write_manifest(struct job *job, struct id key_id, struct error *err) {
    Berth__Pack own = BERTH__PACK__INIT;
    own.id = (char *)job->id;
    own.key_id = key_id.text;
    own.size = job->pack_size;
    Berth__Manifest manifest = BERTH__MANIFEST__INIT;
    manifest.image = job->image;
    manifest.stored_base = job->stored_base;
    manifest.whole_disk = job->whole_disk;
    manifest.packs = xmemdup(&(Berth__Pack *){&own}, sizeof(void *));
    manifest.n_packs = 1;
    Berth__StoredFile **slots[] = {&manifest.disk, &manifest.memory, &manifest.state};
    for (size_t i = 0; i < MANIFEST_FILE_COUNT; i++) {
        *slots[i] = job->files[i].fd >= 0 ? &job->files[i].stored : NULL;
        encode_list_packs(&job->files[i], &manifest);
    }
    AUTO_FREE Berth__Pack **packs = manifest.packs;
    /* Once this snapshot is confirmed, the VM that has the only other copy of these pieces may be ended. */
    if (verify_borrowed(job->organization_id, &manifest, err) < 0) {
        job->peer_is_damaged = is_damage(err->code);
        return err->code;
    }
    for (size_t i = 1; i < manifest.n_packs; i++)
        strings_add(&job->needs, "%s", packs[i]->id);
    if (job->stored_base)
        strings_add(&job->needs, "%s", job->stored_base->id);
    return manifest_write(job->organization_id, &manifest, &job->written, err);
}

static int store_files(struct job *job, struct error *err) {
    uint64_t most_bytes = 0;
    for (size_t i = 0; i < MANIFEST_FILE_COUNT; i++)
        most_bytes += pages_total(&job->files[i].suspects) * PAGE_BYTES;
    AUTO(pack_done) struct pack pack;
    pack_init(&pack, PACK_KEY(job->id), most_bytes);
    struct id key_id = {0};
    struct secret_key key;
    int r = snapshot_key(job->organization_id, &key_id, job->id, &key, err);
    for (size_t i = 0; r == 0 && i < MANIFEST_FILE_COUNT; i++)
        r = job->files[i].fd < 0 ? 0 : encode(&job->files[i], &job->peers, &key, &pack, err);
    explicit_bzero(&key, sizeof key);
    job->pack_size = pack.size;
    return r ?: pack_finish(&pack, err) ?: store_check_wanted(err) ?: write_manifest(job, key_id, err);
}

static int open_whole(struct source *source, const char *directory, const char *file, struct error *err) {
    return source_open(source, POOL_PATH(POOL_IMAGES, directory, file), err)
               ?: pages_add_data(&source->suspects, source->fd, err);
}

static int open_disk(struct job *job, const char *directory, struct error *err) {
    const Berth__Image *image = job->image;
    struct source *source = &job->files[0];
    if (open_whole(source, directory, POOL_DISK, err) < 0)
        return err->code;
    int r = verify_template(image, job->check, err);
    if ((job->whole_disk = is_damage(r))) {
        log_warning("storing the whole disk of %s: %s", image->id, err->message);
        return 0;
    }
    if (r < 0 ||
        (source->origin_fd =
             fetch_template(image->organization_id, image->template_digest, image->template_disk, err)) < 0 ||
        pages_add_data(&source->suspects, source->origin_fd, err) < 0)
        return err->code;
    extents_drop_shared(&source->suspects, source->fd, source->origin_fd);
    return 0;
}

static int open_memory(struct source *source, const char *directory, bool has_base, struct error *err) {
    if (!has_base)
        return open_whole(source, directory, POOL_MEMORY, err);
    source->origin_unseen = true;
    return source_open(source, POOL_PATH(POOL_IMAGES, directory, POOL_MEMORY), err)
               ?: pages_read(&source->suspects, POOL_PATH(POOL_IMAGES, directory, POOL_CHANGED), err);
}

/* Only its memory: a disk is stored as its difference from the template. -ENOENT if it is neither stored nor
 * here. */
static int ensure_base(const Berth__Upload *upload, const Berth__Image *image, struct sha256 *hash,
                       struct error *err) {
    const char *id = upload->base_id;
    AUTO_TURN struct turn *turn = turn_take(id);
    AUTO(manifest_done) struct manifest existing = {0};
    int r = manifest_read(base_owner(image), &(Berth__Stored){.id = (char *)id}, &existing, err);
    *hash = existing.hash;
    /* Other snapshots know a stored base by its hash, so a damaged one is never written again. */
    if (r != -ENOENT)
        return r ?: verify_base(base_owner(image), &(Berth__Stored){.id = (char *)id}, upload->check, err);

    AUTO_PB Berth__ImageRecord *record = NULL;
    if (image_record_read(image->base_id, &record, err) < 0)
        return err->code;
    AUTO(job_done) struct job job = job_new(base_owner(image), id, record->image);
    if (open_whole(&job.files[1], image->base_id, POOL_MEMORY, err) < 0 || store_files(&job, err) < 0)
        return err->code;
    *hash = job.written.hash;
    return 0;
}

static int store_image(struct job *job, const char *directory, Berth__Receipt **out, struct error *err) {
    bool is_full = job->image->kind == KIND(FULL);
    if (open_disk(job, directory, err) < 0 ||
        (is_full && open_memory(&job->files[1], directory, job->stored_base, err) < 0) ||
        (is_full && open_whole(&job->files[2], directory, POOL_STATE, err) < 0) || store_files(job, err) < 0)
        return err->code;

    Berth__Stored stored = stored_as(job->id, &job->written.hash);
    Berth__Receipt receipt = BERTH__RECEIPT__INIT;
    receipt.stored = &stored;
    receipt.stored_bytes = job->pack_size + job->written.size;
    receipt.needs = job->needs.items;
    receipt.n_needs = job->needs.count;
    *out = pb_copy(&receipt.base);
    return 0;
}

int upload_image(const Berth__Transfer *transfer, Berth__Receipt **out, struct error *err) {
    const Berth__Upload *upload = transfer->upload;
    AUTO_TURN struct turn *turn = turn_take(upload->image_id);
    AUTO_PB Berth__ImageRecord *record = NULL;
    if (image_record_read(transfer->directory, &record, err) < 0)
        return err->code;
    Berth__Image image = *record->image;

    struct sha256 base_hash;
    Berth__Stored base = stored_as(upload->base_id, &base_hash), *stored_base = NULL;
    if (image.kind == KIND(FULL) && id_valid(upload->base_id, SNAPSHOT_ID_PREFIX) &&
        image_name_valid(image.base_id)) {
        int r = ensure_base(upload, &image, &base_hash, err);
        if (is_damage(r))
            log_warning("storing all the memory of %s: %s", image.id, err->message);
        else if (r < 0)
            return r;
        stored_base = r == 0 ? &base : NULL;
    }
    /* Whoever fetches it gets no list of changes from a base that the manifest does not name. */
    if (!stored_base)
        image.base_id = "";

    for (size_t peer_count = upload->n_peers;; peer_count = 0) {
        AUTO(job_done) struct job job = job_new(transfer->organization_id, upload->image_id, &image);
        job.stored_base = stored_base;
        job.check = upload->check;
        if (peers_load(&job.peers, job.organization_id, upload->peers, peer_count, err) < 0)
            return err->code;
        int r = store_image(&job, transfer->directory, out, err);
        if (!job.peer_is_damaged)
            return r;
        log_warning("storing %s without referring to earlier snapshots: %s", image.id, err->message);
    }
}

int remove_stored(const char *id, struct error *err) {
    AUTO_TURN struct turn *turn = turn_take(id);
    return store->remove(MANIFEST_KEY(id), err) ?: store->remove(PACK_KEY(id), err);
}
