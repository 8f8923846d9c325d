#include "template.h"

#include <zstd.h>

#include "base/pb.h"
#include "base/text.h"
#include "model/spec.h"
#include "pool/pool.h"
#include "store.h"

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
    return store_put(STORE_CHUNKS, hash, packed, packed_size, err);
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
    return store_flush(err) ?: store_put(STORE_TEMPLATES, *digest, packed.data, packed.size, err) ?: store_flush(err);
}

static int check_hash(struct sha256 name, const void *data, size_t size, struct error *err) {
    if (memcmp(sha256(data, size).bytes, name.bytes, sizeof name.bytes) != 0)
        return error_set(err, -EBADMSG, "the stored object %s is damaged", sha256_to_hex(name).text);
    return 0;
}

static int read_manifest(const char *hex, Berth__TemplateManifest **out, struct error *err) {
    struct sha256 name;
    (void)hex_decode(hex, name.bytes, sizeof name.bytes);
    AUTO_BYTES struct bytes packed = {0};
    if (store_get(STORE_TEMPLATES, name, MANIFEST_MAX, &packed, err) < 0 ||
        check_hash(name, packed.data, packed.size, err) < 0)
        return err->code;
    *out = pb_unpack(&berth__template_manifest__descriptor, packed.data, packed.size);

    return 0;
}

static int unpack_chunk(const Berth__Chunk *chunk, uint64_t disk_bytes, int disk, uint8_t *data,
                        struct error *err) {
    struct sha256 name;
    if (chunk->sha256.len != sizeof name.bytes || chunk->length > CHUNK_SIZE || chunk->offset > disk_bytes ||
        chunk->length > disk_bytes - chunk->offset)
        return error_set(err, -EBADMSG, "the manifest has a malformed chunk");
    memcpy(name.bytes, chunk->sha256.data, sizeof name.bytes);
    AUTO_BYTES struct bytes packed = {0};
    if (store_get(STORE_CHUNKS, name, ZSTD_compressBound(CHUNK_SIZE), &packed, err) < 0)
        return err->code;
    size_t size = ZSTD_decompress(data, CHUNK_SIZE, packed.data, packed.size);
    if (check_hash(name, data, size == chunk->length ? size : 0, err) < 0)
        return err->code;
    if (lseek(disk, (off_t)chunk->offset, SEEK_SET) < 0 || write_all(disk, data, size) < 0)
        return error_errno(err, "cannot write the template's disk");
    return 0;
}

static int write_disk(const Berth__TemplateManifest *manifest, const char *path, struct error *err) {
    AUTO_CLOSE int disk = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (disk < 0 || fchmod(disk, 0444) < 0 || ftruncate(disk, (off_t)manifest->disk_bytes) < 0)
        return error_errno(err, "cannot create %s", path);
    AUTO_FREE uint8_t *data = xcalloc(CHUNK_SIZE, 1);
    for (size_t i = 0; i < manifest->n_chunks; i++)
        if (unpack_chunk(manifest->chunks[i], manifest->disk_bytes, disk, data, err) < 0)
            return err->code;
    return file_sync(path, err);
}

int template_materialise(const char *digest, struct error *err) {
    const char *hex = skip_prefix(digest, DIGEST_PREFIX);
    struct path final = pool_path(POOL_TEMPLATES, hex, ""), draft = path_of("%s.draft", final.text);
    if (access(final.text, F_OK) == 0)
        return 0;
    AUTO_PB Berth__TemplateManifest *manifest = NULL;
    if (read_manifest(hex, &manifest, err) < 0)
        return err->code;
    if (!manifest || manifest->format != MANIFEST_FORMAT || manifest->disk_bytes > DISK_MIB_MAX * MIB)
        return error_set(err, -EPROTO, "the manifest is not of format %d", MANIFEST_FORMAT);
    if (tree_remove(draft.text, err) < 0 || pool_make_directory(draft.text, 0755, err) < 0)
        return err->code;
    if (write_disk(manifest, PATH("%s/" POOL_DISK, draft.text), err) == 0) {
        if (rename(draft.text, final.text) == 0)
            return 0;
        error_errno(err, "cannot finish %s", final.text);
    }
    (void)tree_remove(draft.text, &(struct error){0});
    return err->code;
}
