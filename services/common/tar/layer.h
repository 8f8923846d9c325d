/* Lays a tar stream over a root file system, with owners, devices, hard links and extended attributes. For a
 * guest. */
#pragma once

#include "tar/tar.h"

enum layer_mode {
    /* As an OCI image's layer: whiteouts remove what was there before, and any entry takes the place of any
     * other, a directory that of a link too. */
    LAYER_APPLY,
    /* No whiteouts. A directory that exists stays as it is, also behind a link, and missing ones above an
     * entry get that entry's owner. */
    LAYER_MERGE,
    /* As COPY does: like that, but a directory that exists takes its entry's attributes, unless it is behind
     * a link, and missing ones are root's. */
    LAYER_UPDATE,
};

/* Names and links are resolved as if `root` were "/". Blocks. */
int layer_apply(int root, enum layer_mode mode, tar_read_fn *read, void *ctx, struct error *err);
