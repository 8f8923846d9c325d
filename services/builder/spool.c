#include "spool.h"

#include "base/fs.h"
#include "settings/settings.h"

int spool_open(struct error *err) {
    struct path name = path_of("%s/berth-build-XXXXXX", setting_text("build.dir"));
    int fd = mkostemp(name.text, O_CLOEXEC);
    if (fd < 0)
        return error_set(err, -EIO, "cannot make a file in build.dir: %s", strerror(errno));
    (void)unlink(name.text);
    return fd;
}

int spool_check_size(uint64_t size, const char *what, struct error *err) {
    int64_t limit = setting_int("build.max_input_mib");
    if (size > limit * MIB)
        return error_set(err, -EINVAL, "%s is larger than %jd MiB, which is build.max_input_mib", what,
                         (intmax_t)limit);
    return 0;
}

ssize_t spool_read(void *file, const void **data, struct error *err) {
    static uint8_t buffer[128 * KIB];
    *data = buffer;
    size_t got = fread(buffer, 1, sizeof buffer, file);
    return ferror(file) ? error_errno(err, "cannot read %s", file == stdin ? "the body" : "from build.dir")
                        : (ssize_t)got;
}

int extent_visit(struct extent extent, piece_fn *visit, void *ctx, struct error *err) {
    static uint8_t buffer[128 * KIB];
    for (uint64_t at = 0, size; at < extent.size; at += size) {
        size = MIN(extent.size - at, sizeof buffer);
        if (read_at(extent.fd, buffer, size, extent.offset + at) < 0)
            return error_errno(err, "cannot read from build.dir");
        if (visit(ctx, buffer, size, err) < 0)
            return err->code;
    }
    return 0;
}

static int add_to_hash(void *hash, const void *data, size_t size, struct error *err) {
    sha256_stream_add(hash, data, size);
    return 0;
}

int extent_hash(struct extent extent, struct sha256 *out, struct error *err) {
    struct sha256_stream *hash = sha256_stream_new();
    int r = extent_visit(extent, add_to_hash, hash, err);
    *out = sha256_stream_result(hash);
    sha256_stream_free(hash);
    return r;
}

int extent_read(struct extent extent, size_t limit, const char *what, struct bytes *out, struct error *err) {
    if (extent.size > limit)
        return error_set(err, -EINVAL, "%.200s is larger than %zu bytes", what, limit);
    *out = (struct bytes){xcalloc(extent.size + 1, 1), extent.size};
    return read_at(extent.fd, out->data, out->size, extent.offset) < 0
               ? error_errno(err, "cannot read from build.dir")
               : 0;
}

int extent_append(void *arg, const void *data, size_t size, struct error *err) {
    struct extent *extent = arg;
    if (write_at(extent->fd, data, size, extent->offset + extent->size) < 0)
        return error_errno(err, "cannot write to build.dir");
    extent->size += size;
    return 0;
}

ssize_t extent_take(void *arg, const void **data, struct error *err) {
    static uint8_t buffer[128 * KIB];
    struct extent *extent = arg;
    size_t size = MIN(extent->size, sizeof buffer);
    if (read_at(extent->fd, buffer, size, extent->offset) < 0)
        return error_errno(err, "cannot read from build.dir");
    extent->offset += size;
    extent->size -= size;
    *data = buffer;
    return (ssize_t)size;
}
