/* Reads plain, gzip or zstd tar from anyone. These block. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "tar/tar.h"

struct tar_reader {
    struct archive *archive;
    tar_read_fn *read;
    void *ctx;
    /* Its code is 0 until something fails. */
    struct error *err;
};

/* It must be closed even if this fails. */
int tar_open(struct tar_reader *reader, tar_read_fn *read, void *ctx, struct error *err);
/* Takes over a new `archive`, to which the caller has added filters that guestd has no library for. */
int tar_open_with(struct tar_reader *reader, struct archive *archive, tar_read_fn *read, void *ctx,
                  struct error *err);
void tar_close(struct tar_reader *reader);

/* NULL at the end, and on an error. An entry has a name shorter than PATH_MAX, and lasts until the next. */
struct archive_entry *tar_next(struct tar_reader *reader);
/* Writes the entry's content at `start`, and ends the file there. -1 with errno, unless the reader has an
 * error. */
int tar_write_content(struct tar_reader *reader, struct archive_entry *entry, int fd, off_t start);
