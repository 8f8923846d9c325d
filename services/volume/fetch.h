/* Brings a stored snapshot into the pool. This blocks. */
#pragma once

#include "base/base.h"
#include "node.pb-c.h"

/* Every byte that it writes has been authenticated. The caller frees *out. */
int fetch_image(const Berth__Transfer *transfer, Berth__Image **out, struct error *err);

/* A descriptor of a template's disk in the pool, where it is first put if need be. A built-in one has no
 * `disk`. */
int fetch_template(const char *organization_id, const char *digest, const Berth__Stored *disk,
                   struct error *err);
/* The organization under whose key the image's base snapshot is stored. */
const char *base_owner(const Berth__Image *image);
