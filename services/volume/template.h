/* A template's disk as objects: see TemplateManifest in schemas/stored.proto. These block. */
#pragma once

#include "crypto/crypto.h"

int template_pack(const char *disk_path, struct sha256 *digest, struct error *err);
/* Puts the disk into the pool, unless it is there. It appears whole and checked, or not at all. */
int template_materialise(const char *digest, struct error *err);
