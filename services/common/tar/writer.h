/* For writing tar with libarchive. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/base.h"

DEFINE_CLEANUP(struct archive, archive_write_free)
DEFINE_CLEANUP(struct archive_entry, archive_entry_free)
DEFINE_CLEANUP(struct archive_entry_linkresolver, archive_entry_linkresolver_free)

/* pax, with names as raw bytes, and extended attributes as Docker and GNU tar write them. 0 on success. */
static inline int layer_set_format(struct archive *archive) {
    return archive_write_set_format_pax(archive) ||
           archive_write_set_options(archive, "hdrcharset=BINARY,xattrheader=SCHILY");
}

/* For archive_entry_linkify(), which then turns each later name of a file into a hard link, in place. */
static inline struct archive_entry_linkresolver *layer_links_new(void) {
    struct archive_entry_linkresolver *links = checked(archive_entry_linkresolver_new());
    archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE);
    return links;
}
