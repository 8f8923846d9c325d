/* Lays a tar stream over a root file system, with owners, devices, hard links and extended attributes. For a
 * guest. */
#pragma once

#include "tar/tar.h"

/*
 * Names and links are resolved as if `root` were "/". It is an OCI image's layer: whiteouts remove what
 * was there before, and a directory takes the place of a link. With `merge` it is a copy instead: there
 * are no whiteouts, a directory that exists stays as it is, also behind a link, and missing ones above
 * an entry get that entry's owner. Blocks.
 */
int layer_apply(int root, bool merge, tar_read_fn *read, void *ctx, struct error *err);
