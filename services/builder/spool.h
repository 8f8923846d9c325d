/* Nameless files in build.dir, for what is too large for memory. */
#pragma once

#include "base/base.h"
#include "crypto/crypto.h"

/* A part of such a file, which it borrows. */
struct extent {
    int fd;
    uint64_t offset, size;
};

int spool_open(struct error *err);
/* Refuses a size past build.max_input_mib. */
int spool_check_size(uint64_t size, const char *what, struct error *err);
/* A tar_read_fn for a FILE: such a file, or stdin, which has the request's body. */
ssize_t spool_read(void *file, const void **data, struct error *err);

typedef int piece_fn(void *ctx, const void *data, size_t size, struct error *err);
int extent_visit(struct extent extent, piece_fn *visit, void *ctx, struct error *err);
int extent_hash(struct extent extent, struct sha256 *out, struct error *err);
/* All of it, followed by a NUL that `size` leaves out. */
int extent_read(struct extent extent, size_t limit, const char *what, struct bytes *out, struct error *err);
/* A tar_read_fn that takes from the start of the extent `ctx`. */
ssize_t extent_take(void *extent, const void **data, struct error *err);
/* A piece_fn that writes at the end of the extent `ctx`. */
piece_fn extent_append;
