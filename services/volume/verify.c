#include "verify.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/text.h"
#include "fetch.h"
#include "model/spec.h"
#include "pieces.h"
#include "store.h"
#include "template.h"
#include "turns.h"

#define TRUSTED_MS HOUR_MS
enum {
    REMEMBERED_MAX = 1024
};

/* What was found whole, by a hash of its name, its objects' versions and the check that read it. */
static struct {
    pthread_mutex_t lock;
    struct {
        struct sha256 mark;
        int64_t until;
    } entries[REMEMBERED_MAX];
    size_t next;
} known = {PTHREAD_MUTEX_INITIALIZER};

static bool is_known(struct sha256 mark) {
    bool found = false;
    int64_t now = clock_monotonic_ms();
    pthread_mutex_lock(&known.lock);
    for (size_t i = 0; i < REMEMBERED_MAX; i++)
        found |= known.entries[i].until > now && memcmp(&known.entries[i].mark, &mark, sizeof mark) == 0;
    pthread_mutex_unlock(&known.lock);
    return found;
}

static int remember(struct sha256 mark) {
    pthread_mutex_lock(&known.lock);
    size_t slot = known.next++ % REMEMBERED_MAX;
    known.entries[slot].mark = mark;
    known.entries[slot].until = clock_monotonic_ms() + TRUSTED_MS;
    pthread_mutex_unlock(&known.lock);
    return 0;
}

void verify_forget(void) {
    pthread_mutex_lock(&known.lock);
    memset(known.entries, 0, sizeof known.entries);
    pthread_mutex_unlock(&known.lock);
}

static struct sha256 mark_with(struct sha256 mark, const char *text) {
    return hmac_sha256(&mark, sizeof mark, text, strlen(text));
}

static struct sha256 mark_of(const char *name, int64_t check) {
    return mark_with(sha256(&check, sizeof check), name);
}

static int read_files(const char *organization_id, const Berth__Manifest *manifest, bool disk_only,
                      const bool *skipped, struct error *err) {
    AUTO(pieces_done) struct pieces pieces = {0};
    for (size_t i = 0; i < (disk_only ? 1 : MANIFEST_FILE_COUNT); i++)
        pieces_add(&pieces, manifest_file(manifest, i), skipped);
    return pieces_read(organization_id, manifest, &pieces, NULL, NULL, err);
}

int verify_borrowed(const char *organization_id, const Berth__Manifest *manifest, struct error *err) {
    AUTO_FREE bool *skipped = xcalloc(manifest->n_packs, sizeof *skipped);
    skipped[0] = true;
    return read_files(organization_id, manifest, false, skipped, err);
}

static int read_shared(const char *organization_id, const Berth__Manifest *manifest, bool disk_only,
                       int64_t check, struct error *err) {
    struct sha256 mark = mark_of(manifest->packs[0]->id, check);
    for (size_t i = 0; i < manifest->n_packs; i++) {
        struct object_status object = {0};
        /* One that is missing has no version, and the reading says whether it was needed. */
        if (store->status(PACK_KEY(manifest->packs[i]->id), &object, err) < 0 && !is_damage(err->code))
            return err->code;
        mark = mark_with(mark, object.version);
    }
    AUTO_TURN struct turn *turn = turn_take(sha256_to_hex(mark).text);
    if (is_known(mark))
        return 0;
    return read_files(organization_id, manifest, disk_only, NULL, err) ?: remember(mark);
}

static int read_built_in(const char *digest, int64_t check, struct error *err) {
    struct sha256 mark = mark_of(digest, check);
    AUTO_TURN struct turn *turn = turn_take(sha256_to_hex(mark).text);
    if (is_known(mark))
        return 0;
    return template_verify(digest, err) ?: remember(mark);
}

int verify_base(const char *organization_id, const Berth__Stored *base, int64_t check, struct error *err) {
    AUTO(manifest_done) struct manifest read = {0};
    if (manifest_read(organization_id, base, &read, err) < 0)
        return err->code;
    return read_shared(organization_id, read.content, false, check, err);
}

/* The scheduler bounds how deep this goes, and the hashes rule out a circle. */
int verify_template(const Berth__Image *image, int64_t check, struct error *err) {
    if (!image->template_disk)
        return read_built_in(image->template_digest, check, err);
    AUTO(manifest_done) struct manifest read = {0};
    if (manifest_read(image->organization_id, image->template_disk, &read, err) < 0 ||
        read_shared(image->organization_id, read.content, true, check, err) < 0)
        return err->code;
    return read.content->whole_disk ? 0 : verify_template(read.content->image, check, err);
}

int verify_item(const Berth__Verify *request, struct error *err) {
    if (!request->stored)
        return read_built_in(request->item, request->check, err);
    AUTO(manifest_done) struct manifest read = {0};
    if (manifest_read(request->organization_id, request->stored, &read, err) < 0)
        return err->code;
    const Berth__Manifest *manifest = read.content;

    AUTO_FREE bool *skipped = xcalloc(manifest->n_packs, sizeof *skipped);
    for (size_t pack = 0; pack < manifest->n_packs; pack++) {
        skipped[pack] = request->own_only && pack > 0;
        for (size_t i = 0; i < request->n_whole; i++)
            skipped[pack] |= streq(request->whole[i], manifest->packs[pack]->id);
    }
    int r = read_files(request->organization_id, manifest, request->disk_only, skipped, err);
    if (r < 0 || request->own_only)
        return r;
    if (!manifest->whole_disk && verify_template(manifest->image, request->check, err) < 0)
        return error_wrap(err, "its template");
    if (manifest->stored_base && !request->disk_only &&
        verify_base(base_owner(manifest->image), manifest->stored_base, request->check, err) < 0)
        return error_wrap(err, "its base snapshot");
    return 0;
}
