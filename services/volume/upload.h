/* Puts an image of the pool into the object store, and takes snapshots out of it. These block. */
#pragma once

#include "base/base.h"
#include "node.pb-c.h"

/* Safe to repeat. The manifest is written last, so a snapshot that has one is whole. The caller frees *out.
 */
int upload_image(const Berth__Transfer *transfer, Berth__Receipt **out, struct error *err);

int remove_stored(const char *id, struct error *err);
