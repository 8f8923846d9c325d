/* For writing tar with libarchive. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/base.h"

DEFINE_CLEANUP(struct archive, archive_write_free)
DEFINE_CLEANUP(struct archive_entry, archive_entry_free)
