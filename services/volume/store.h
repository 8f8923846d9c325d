/* The object store: a directory, volume.store. Objects are named by their hash and never change. These block.
 */
#pragma once

#include "crypto/crypto.h"

#define STORE_TEMPLATES "templates"
#define STORE_CHUNKS "chunks"

int store_get(const char *kind, struct sha256 name, size_t limit, struct bytes *out, struct error *err);
/* The object may be lost in a power cut until store_flush(). */
int store_put(const char *kind, struct sha256 name, const void *data, size_t size, struct error *err);
int store_flush(struct error *err);
