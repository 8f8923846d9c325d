#include "cache_mounts.h"

#include "guest.h"
#include "model/template.h"
#include "order.h"
#include "report.h"
#include "stage.h"

#define LAYER_FILE "/cache.tar"

enum {
    CACHES_MAX = 64
};

static struct cache {
    struct sha256_hex label;
    struct extent layer;
    /* The snapshot that it came from, if any, and the hash of the layer in that. */
    struct id snapshot_id;
    struct sha256 stored;
} caches[CACHES_MAX];
static size_t cache_count;

static struct cache *find(const char *label) {
    for (size_t i = 0; i < cache_count; i++)
        if (streq(caches[i].label.text, label))
            return &caches[i];
    return NULL;
}

/* All of them together are held to the limit of one input. */
static void settle(struct cache *cache, int result, struct error *err) {
    uint64_t total = 0;
    for (size_t i = 0; i < cache_count; i++)
        total += caches[i].layer.size;
    if (result == 0 && spool_check_size(total, "what the cache mounts hold", err) == 0)
        return;
    report_note("a cache mount starts again from nothing: %s", err->message);
    cache->layer.size = 0;
    (void)!ftruncate(cache->layer.fd, 0);
}

static int read_stored(struct cache *cache, struct error *err) {
    if (cache_find(cache->label.text, &cache->snapshot_id, err) < 0)
        return err->code;
    if (!*cache->snapshot_id.text || json_is_true(order_value("no_cache")))
        return 0;
    AUTO(sandbox_delete) struct id sandbox = {0};
    json_t *fields =
        json_pack("{ss sb sb}", "snapshot_id", cache->snapshot_id.text, "boot", true, "bare", true);
    if (sandbox_create(fields, &sandbox, err) < 0 ||
        guest_download(guest_route(sandbox.text, "files", LAYER_FILE).text, &cache->layer, err) < 0)
        return err->code;
    return extent_hash(cache->layer, &cache->stored, err);
}

struct extent cache_mount_load(const char *label) {
    struct cache *cache = find(label);
    struct error err;
    if (cache)
        return cache->layer;
    int fd = cache_count < CACHES_MAX ? spool_open(&err)
                                      : error_set(&err, -EINVAL, "there are more than %d", CACHES_MAX);
    if (fd < 0) {
        report_note("a cache mount is not kept: %s", err.message);
        return (struct extent){-1};
    }
    cache = &caches[cache_count++];
    cache->layer.fd = fd;
    FORMAT(cache->label.text, "%s", label);
    settle(cache, read_stored(cache, &err), &err);
    return cache->layer;
}

void cache_mount_collect(const char *label, const char *sandbox_id, const char *path) {
    struct cache *cache = find(label);
    struct error err;
    if (!cache)
        return;
    cache->layer.size = 0;
    settle(cache, guest_read_layer(sandbox_id, path, "", &cache->layer, &err), &err);
}

static int store(const struct cache *cache, struct error *err) {
    struct sha256 hash;
    if (extent_hash(cache->layer, &hash, err) < 0)
        return err->code;
    if (cache->layer.size == 0 || memcmp(&hash, &cache->stored, sizeof hash) == 0)
        return 0;
    /* A power of two, since each size of the empty template costs a boot. */
    int64_t disk_mib = DISK_MIB_DEFAULT;
    while (disk_mib < DISK_MIB_MAX && disk_mib * MIB < cache->layer.size * 2)
        disk_mib *= 2;
    AUTO(sandbox_delete) struct id sandbox = {0};
    struct id snapshot;
    json_t *fields = json_pack("{ss sb s{sI}}", "template", EMPTY_TEMPLATE, "bare", true, "resources",
                               "disk_mib", (json_int_t)disk_mib);
    if (sandbox_create(fields, &sandbox, err) < 0 ||
        guest_upload(guest_route(sandbox.text, "files", LAYER_FILE).text, cache->layer, err) < 0 ||
        sandbox_snapshot(sandbox.text, cache->label.text, &snapshot, err) < 0)
        return err->code;
    /* Another build may have replaced it already. */
    if (*cache->snapshot_id.text)
        (void)api("DELETE", PATH("/v1/snapshots/%s", cache->snapshot_id.text), NULL, NULL,
                  &(struct error){0});
    return 0;
}

void cache_mounts_store(void) {
    for (struct cache *cache = caches; cache < caches + cache_count; cache++) {
        struct error err;
        if (store(cache, &err) < 0)
            report_note("a cache mount is not kept: %s", err.message);
        close_at(&cache->layer.fd);
    }
    cache_count = 0;
}
