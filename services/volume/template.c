#include "template.h"

#include <zstd.h>

#include "base/pb.h"
#include "base/text.h"
#include "cache.h"
#include "crew.h"
#include "model/spec.h"
#include "pool/pool.h"
#include "store.h"

#define CHUNK_KEY(hash) PATH("chunks/%s", sha256_to_hex(hash).text)
#define TEMPLATE_KEY(hash) PATH("templates/%s", sha256_to_hex(hash).text)

#define CHUNK_SIZE MIB
#define MANIFEST_MAX (64 * MIB)
enum {
    MANIFEST_FORMAT = 1,
    ZSTD_LEVEL = 3
};

/* A chunk's entry, with room for its hash. */
struct entry {
    Berth__Chunk chunk;
    struct sha256 hash;
};

static int pack_chunk(const uint8_t *data, size_t size, struct sha256 hash, struct error *err) {
    AUTO_FREE void *packed = xcalloc(ZSTD_compressBound(size), 1);
    size_t packed_size = ZSTD_compress(packed, ZSTD_compressBound(size), data, size, ZSTD_LEVEL);
    if (ZSTD_isError(packed_size))
        return error_set(err, -EIO, "cannot compress: %s", ZSTD_getErrorName(packed_size));
    return store->put(CHUNK_KEY(hash), packed, packed_size, err);
}

int template_pack(const char *disk_path, struct sha256 *digest, struct error *err) {
    AUTO_CLOSE int disk = open(disk_path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (disk < 0 || fstat(disk, &status) < 0)
        return error_errno(err, "cannot open %s", disk_path);
    if (status.st_size == 0 || status.st_size % CHUNK_SIZE || (size_t)status.st_size > DISK_MIB_MAX * MIB)
        return error_set(err, -EINVAL, "%s must be a whole number of MiB, at most %d", disk_path,
                         DISK_MIB_MAX);

    size_t most = status.st_size / CHUNK_SIZE;
    AUTO_FREE struct entry *entries = xcalloc(most, sizeof *entries);
    AUTO_FREE Berth__Chunk **chunks = xcalloc(most, sizeof(void *));
    AUTO_FREE uint8_t *data = xcalloc(CHUNK_SIZE, 1);
    Berth__TemplateManifest manifest = BERTH__TEMPLATE_MANIFEST__INIT;
    manifest.format = MANIFEST_FORMAT;
    manifest.disk_bytes = status.st_size;
    manifest.chunks = chunks;
    for (off_t offset = 0; offset < status.st_size; offset += CHUNK_SIZE) {
        if (pread(disk, data, CHUNK_SIZE, offset) != CHUNK_SIZE)
            return error_errno(err, "cannot read %s", disk_path);
        if (data[0] == 0 && memcmp(data, data + 1, CHUNK_SIZE - 1) == 0)
            continue;
        struct entry *entry = &entries[manifest.n_chunks];
        *entry = (struct entry){BERTH__CHUNK__INIT, sha256(data, CHUNK_SIZE)};
        entry->chunk.offset = offset;
        entry->chunk.length = CHUNK_SIZE;
        entry->chunk.sha256 = pb_bytes(entry->hash.bytes, sizeof entry->hash.bytes);
        chunks[manifest.n_chunks++] = &entry->chunk;
        if (pack_chunk(data, CHUNK_SIZE, entry->hash, err) < 0)
            return err->code;
    }

    /* The chunks are durable before the manifest names them. */
    AUTO_BYTES struct bytes packed = pb_pack(&manifest.base);
    *digest = sha256(packed.data, packed.size);
    return store->put(TEMPLATE_KEY(*digest), packed.data, packed.size, err);
}

static int check_hash(struct sha256 name, const void *data, size_t size, struct error *err) {
    if (memcmp(sha256(data, size).bytes, name.bytes, sizeof name.bytes) != 0)
        return error_set(err, -EBADMSG, "the stored object %s is damaged", sha256_to_hex(name).text);
    return 0;
}

static int parse_manifest(struct sha256 name, struct bytes packed, Berth__TemplateManifest **out,
                          struct error *err) {
    if (check_hash(name, packed.data, packed.size, err) < 0)
        return err->code;
    AUTO_PB Berth__TemplateManifest *manifest =
        pb_unpack(&berth__template_manifest__descriptor, packed.data, packed.size);
    if (!manifest || manifest->format != MANIFEST_FORMAT || manifest->disk_bytes > DISK_MIB_MAX * MIB)
        return error_set(err, -EPROTO, "the template's manifest is not of format %d", MANIFEST_FORMAT);
    for (size_t i = 0; i < manifest->n_chunks; i++) {
        const Berth__Chunk *chunk = manifest->chunks[i];
        if (chunk->sha256.len != sizeof name.bytes || chunk->length > CHUNK_SIZE ||
            chunk->offset > manifest->disk_bytes || chunk->length > manifest->disk_bytes - chunk->offset)
            return error_set(err, -EBADMSG, "the template's manifest has a malformed chunk");
    }
    *out = TAKE(manifest);
    return 0;
}

static struct sha256 name_of(const Berth__Chunk *chunk) {
    struct sha256 name;
    memcpy(name.bytes, chunk->sha256.data, sizeof name.bytes);
    return name;
}

static int import_template(const char *directory, struct sha256 name, struct error *err) {
    AUTO_BYTES struct bytes packed = {0};
    AUTO_PB Berth__TemplateManifest *manifest = NULL;
    int r = store->status(TEMPLATE_KEY(name), &(struct object_status){0}, err);
    /* The answer to a HEAD has no body, so a refusal is left for the first PUT to explain. */
    if (r == 0 || r == -EAGAIN)
        return r;
    if (file_read(PATH("%s/%s", directory, TEMPLATE_KEY(name)), MANIFEST_MAX, &packed, err) < 0 ||
        parse_manifest(name, packed, &manifest, err) < 0 || !manifest)
        return err->code;
    for (size_t i = 0; i < manifest->n_chunks; i++) {
        struct path key = path_of("%s", CHUNK_KEY(name_of(manifest->chunks[i])));
        AUTO_BYTES struct bytes chunk = {0};
        if (file_read(PATH("%s/%s", directory, key.text), ZSTD_compressBound(CHUNK_SIZE), &chunk, err) < 0 ||
            store->put(key.text, chunk.data, chunk.size, err) < 0)
            return err->code;
    }
    return store->put(TEMPLATE_KEY(name), packed.data, packed.size, err);
}

int templates_import(const char *directory, struct error *err) {
    AUTO_DIR DIR *dir = opendir(PATH("%s/templates", directory));
    if (!dir)
        return error_errno(err, "cannot open the templates in %s", directory);
    DIR_FOREACH (entry, dir) {
        struct sha256 name;
        if (hex_decode(entry->d_name, name.bytes, sizeof name.bytes) == sizeof name.bytes &&
            import_template(directory, name, err) < 0)
            return err->code;
    }
    return 0;
}

struct unpacking {
    const Berth__TemplateManifest *manifest;
    /* -1 if the chunks are only to be checked. */
    int disk;
};

static int get_object(const char *key, size_t limit, struct bytes *out, struct error *err) {
    int r = store->get(key, limit, out, err);
    if (r == -EFBIG)
        return error_set(err, -EBADMSG, "the stored object %s is damaged", key);
    return r == -ENOENT ? error_set(err, r, "%s is missing from the object store", key) : r;
}

static int unpack_chunk(void *arg, size_t index, uint8_t *data, struct error *err) {
    const struct unpacking *unpacking = arg;
    const Berth__Chunk *chunk = unpacking->manifest->chunks[index];
    AUTO_BYTES struct bytes packed = {0};
    if (get_object(CHUNK_KEY(name_of(chunk)), ZSTD_compressBound(CHUNK_SIZE), &packed, err) < 0)
        return err->code;
    size_t size = ZSTD_decompress(data, CHUNK_SIZE, packed.data, packed.size);
    if (check_hash(name_of(chunk), data, size == chunk->length ? size : 0, err) < 0)
        return err->code;
    return unpacking->disk >= 0 && write_at(unpacking->disk, data, size, chunk->offset) < 0
               ? error_errno(err, "cannot write the template's disk")
               : 0;
}

static int read_manifest(const char *hex, Berth__TemplateManifest **out, struct error *err) {
    struct sha256 name;
    (void)hex_decode(hex, name.bytes, sizeof name.bytes);
    AUTO_BYTES struct bytes packed = {0};
    if (get_object(TEMPLATE_KEY(name), MANIFEST_MAX, &packed, err) < 0)
        return err->code;
    return parse_manifest(name, packed, out, err);
}

int template_verify(const char *digest, struct error *err) {
    AUTO_PB Berth__TemplateManifest *manifest = NULL;
    if (!digest_valid(digest))
        return error_set(err, -EINVAL, "a template's digest is malformed");
    if (read_manifest(skip_prefix(digest, DIGEST_PREFIX), &manifest, err) < 0 || !manifest)
        return err->code;
    return crew_run(manifest->n_chunks, unpack_chunk, &(struct unpacking){manifest, -1}, err);
}

static int write_disk(const void *hex, int disk, struct error *err) {
    AUTO_PB Berth__TemplateManifest *manifest = NULL;
    if (read_manifest(hex, &manifest, err) < 0 || !manifest)
        return err->code;
    if (pool_check_room("template", (int64_t)(manifest->n_chunks * CHUNK_SIZE / MIB), err) < 0)
        return err->code;
    if (ftruncate(disk, (off_t)manifest->disk_bytes) < 0)
        return error_errno(err, "cannot size the template's disk");
    return crew_run(manifest->n_chunks, unpack_chunk, &(struct unpacking){manifest, disk}, err);
}

int template_open(const char *digest, struct error *err) {
    if (!digest_valid(digest))
        return error_set(err, -EINVAL, "a template's digest is malformed");
    const char *hex = skip_prefix(digest, DIGEST_PREFIX);
    return cache_open(hex, POOL_DISK, write_disk, hex, err);
}
