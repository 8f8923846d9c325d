/* A template's disk as objects: see TemplateManifest in schemas/stored.proto. These block. */
#pragma once

#include "crypto/crypto.h"

int template_pack(const char *disk_path, struct sha256 *digest, struct error *err);
/* Copies the templates of a directory store that this store lacks. */
int templates_import(const char *directory, struct error *err);

/* A descriptor of its disk in the pool, where it is first put if need be. */
int template_open(const char *digest, struct error *err);
/* Reads every chunk from the store, and keeps none. */
int template_verify(const char *digest, struct error *err);
