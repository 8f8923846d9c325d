#include "cache.h"

#include <fnmatch.h>
#include <time.h>

#include "base/log.h"
#include "base/text.h"
#include "model/spec.h"
#include "pool/pool.h"
#include "settings/settings.h"
#include "turns.h"

enum {
    GRACE_S = 60
};

#define DRAFT_SUFFIX ".draft"

static int make(const char *name, const char *file, fill_fn *fill, const void *ctx, struct error *err) {
    struct path final = pool_path(POOL_CACHE, name, ""), draft = path_of("%s" DRAFT_SUFFIX, final.text);
    struct path path = path_of("%s/%s", draft.text, file);
    if (tree_remove(final.text, err) < 0 || tree_remove(draft.text, err) < 0 ||
        pool_make_directory(draft.text, 0755, err) < 0)
        return err->code;
    AUTO_CLOSE int fd = open(path.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    int r = fd < 0 || fchmod(fd, 0444) < 0 ? error_errno(err, "cannot create %s", path.text)
                                           : fill(ctx, fd, err) ?: file_sync(path.text, err);
    if (r == 0 && rename(draft.text, final.text) < 0)
        r = error_errno(err, "cannot finish %s", final.text);
    if (r < 0)
        (void)tree_remove(draft.text, &(struct error){0});
    return r;
}

int cache_open(const char *name, const char *file, fill_fn *fill, const void *ctx, struct error *err) {
    AUTO_TURN struct turn *turn = turn_take(name);
    struct path path = pool_path(POOL_CACHE, name, file);
    if (access(path.text, F_OK) < 0 && make(name, file, fill, ctx, err) < 0)
        return err->code;
    (void)utimensat(AT_FDCWD, POOL_PATH(POOL_CACHE, name, ""), NULL, 0);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_errno(err, "cannot open %s", path.text) : fd;
}

static time_t used_at(const char *entry) {
    struct stat status;
    return stat(POOL_PATH(POOL_CACHE, entry, ""), &status) == 0 ? status.st_mtime : 0;
}

static uint64_t size_of(const char *entry) {
    uint64_t bytes = 0;
    struct stat status;
    AUTO_DIR DIR *dir = opendir(POOL_PATH(POOL_CACHE, entry, ""));
    DIR_FOREACH (file, dir)
        bytes += fstatat(dirfd(dir), file->d_name, &status, 0) == 0 ? status.st_blocks * 512 : 0;
    return bytes;
}

static bool evict(const char *entry) {
    AUTO_FREE char *name = xmemdup(entry, strcspn(entry, "."));
    AUTO_TURN struct turn *turn = turn_try(name);
    struct error err;
    if (!turn || used_at(entry) > time(NULL) - GRACE_S)
        return false;
    if (tree_remove(POOL_PATH(POOL_CACHE, entry, ""), &err) == 0)
        return true;
    log_warning("%s", err.message);
    return false;
}

/*
 * The templates that the pool's images start from. Those share their blocks, so
 * little would come free, and an upload would have to fetch the template again.
 */
static void list_origins(struct strings *names) {
    AUTO_DIR DIR *dir = opendir(POOL_PATH(POOL_IMAGES, "", ""));
    DIR_FOREACH (entry, dir) {
        AUTO_PB Berth__ImageRecord *record = NULL;
        if (image_record_read(entry->d_name, &record, &(struct error){0}) < 0 || !record)
            continue;
        const Berth__Image *image = record->image;
        strings_add(names, "%s", image->template_disk ? POOL_CACHE_NAME(image->organization_id, image->template_disk->id)
                                                      : skip_prefix(image->template_digest, DIGEST_PREFIX) ?: "");
    }
}

static bool is_among(const struct strings *names, const char *entry) {
    for (size_t i = 0; i < names->count; i++)
        if (streq(names->items[i], entry))
            return true;
    return false;
}

/* Evicts the longest unused of those that are not spared, if they take more than `limit` bytes. */
static bool evict_oldest(uint64_t limit, const struct strings *spared) {
    uint64_t total = 0;
    char oldest[NAME_MAX + 1] = "";
    AUTO_DIR DIR *dir = opendir(POOL_PATH(POOL_CACHE, "", ""));
    DIR_FOREACH (entry, dir) {
        if (is_among(spared, entry->d_name) || (strstr(entry->d_name, DRAFT_SUFFIX) && evict(entry->d_name)))
            continue;
        total += size_of(entry->d_name);
        if (!*oldest || used_at(entry->d_name) < used_at(oldest))
            FORMAT(oldest, "%s", entry->d_name);
    }
    return total > limit && evict(oldest);
}

void cache_trim(void) {
    AUTO(strings_done) struct strings spared = {0};
    while (evict_oldest(setting_int("volume.cache_mib") * MIB, &spared))
        pool_reclaim(POOL_CACHE);
    if (!pool_is_tight())
        return;
    list_origins(&spared);
    while (pool_is_tight() && evict_oldest(0, &spared))
        pool_reclaim(POOL_CACHE);
}

int cache_erase(const char *pattern, struct error *err) {
    AUTO_DIR DIR *dir = opendir(POOL_PATH(POOL_CACHE, "", ""));
    DIR_FOREACH (entry, dir) {
        if (fnmatch(pattern, entry->d_name, 0) != 0 || strstr(entry->d_name, DRAFT_SUFFIX))
            continue;
        AUTO_TURN struct turn *turn = turn_take(entry->d_name);
        if (tree_remove(POOL_PATH(POOL_CACHE, entry->d_name, ""), err) < 0)
            return err->code;
    }
    return 0;
}
