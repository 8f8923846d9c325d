/*
 * Reads stored data back, to be sure of it. A failure that is_damage() means that it is not whole. These
 * block.
 *
 * A template or a base snapshot is shared by many uploads, so it is read again only after an hour, for
 * another `check`, or once the store says that one of its `data` objects has been written.
 */
#pragma once

#include "manifest.h"

/* The pieces that the manifest takes from other snapshots. */
int verify_borrowed(const char *organization_id, const Berth__Manifest *manifest, struct error *err);
int verify_base(const char *organization_id, const Berth__Stored *base, int64_t check, struct error *err);
/* That of the image, with the templates that it was made from. */
int verify_template(const Berth__Image *image, int64_t check, struct error *err);
/* Has both read again. */
void verify_forget(void);

/* One item of a check of the store. */
int verify_item(const Berth__Verify *request, struct error *err);
