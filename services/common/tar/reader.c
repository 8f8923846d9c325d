#include "tar/reader.h"

#include "base/fs.h"

static la_ssize_t on_read(struct archive *archive, void *arg, const void **data) {
    struct tar_reader *reader = arg;
    ssize_t size = reader->read(reader->ctx, data, reader->err);
    return MAX(size, -1);
}

static int failed(struct tar_reader *reader) {
    return reader->err->code
               ?: error_set(reader->err, -EINVAL, "the archive is damaged, or not tar: %s",
                            archive_error_string(reader->archive) ?: "no reason is known");
}

int tar_open(struct tar_reader *reader, tar_read_fn *read, void *ctx, struct error *err) {
    return tar_open_with(reader, checked(archive_read_new()), read, ctx, err);
}

int tar_open_with(struct tar_reader *reader, struct archive *archive, tar_read_fn *read, void *ctx,
                  struct error *err) {
    *reader = (struct tar_reader){archive, read, ctx, err};
    err->code = 0;
    if (archive_read_support_format_tar(archive) || archive_read_support_filter_gzip(archive) ||
        archive_read_support_filter_zstd(archive) || archive_read_open(archive, reader, NULL, on_read, NULL))
        return failed(reader);
    return 0;
}

void tar_close(struct tar_reader *reader) {
    (void)archive_read_free(TAKE(reader->archive));
}

struct archive_entry *tar_next(struct tar_reader *reader) {
    struct archive_entry *entry;
    /* In the C locale a name that is not ASCII brings a warning, and is left as the bytes that it was. */
    int r = archive_read_next_header(reader->archive, &entry);
    if (r != ARCHIVE_OK && r != ARCHIVE_WARN) {
        if (r != ARCHIVE_EOF)
            (void)failed(reader);
        return NULL;
    }
    const char *path = archive_entry_pathname(entry) ?: "";
    if (*path && strlen(path) < PATH_MAX)
        return entry;
    error_set(reader->err, -EINVAL, "an entry of the archive has no name, or one that is too long");
    return NULL;
}

int tar_write_content(struct tar_reader *reader, struct archive_entry *entry, int fd, off_t start) {
    const void *data;
    size_t size;
    la_int64_t offset, whole = archive_entry_size(entry), end = 0;
    for (int r; (r = archive_read_data_block(reader->archive, &data, &size, &offset)) != ARCHIVE_EOF;) {
        if (r < ARCHIVE_WARN || offset < 0 || offset > whole || size > (uint64_t)(whole - offset)) {
            (void)failed(reader);
            return -1;
        }
        if (write_at(fd, data, size, start + offset) < 0)
            return -1;
        end = size ? offset + (la_int64_t)size : end;
    }
    return end == whole ? 0 : ftruncate(fd, start + whole);
}
