/*
 * A directory's content as a tar stream: directories, files, symbolic links and FIFOs, with their
 * modes and times, and names as raw bytes. Owners are not restored. These block.
 */
#pragma once

#include <sys/types.h>

#include "tar/ignore.h"

/* 0, or an error that ends the work. */
typedef int tar_write_fn(void *ctx, const void *data, size_t size, struct error *err);
/* The next bytes, which must last until the next call; 0 at the end; or an error. */
typedef ssize_t tar_read_fn(void *ctx, const void **data, struct error *err);

/* Follows no link, and enters neither /proc nor /sys. Sockets and devices are left out. */
int tar_pack(int directory, tar_write_fn *write, void *ctx, struct error *err);

/*
 * The same with all that an image's layer can hold: hard links, extended attributes, devices and exact
 * times. `top` is a file of any type, and may be opened with O_PATH; its entry is `name`, unless that is "".
 * What `ignored` matches below it is left out, but for the directories that may lead to an exception.
 */
int tar_pack_layer(int top, const char *name, const struct ignore *ignored, tar_write_fn *write, void *ctx,
                   struct error *err);

/*
 * Takes plain, gzip or zstd tar from anyone. The kernel resolves each name beneath `directory`, so no
 * name or link can lead outside it. Modes are cut down to `mode_mask`.
 */
int tar_unpack(int directory, mode_t mode_mask, tar_read_fn *read, void *ctx, struct error *err);
