/* Template names, and the releases that they stand for. */
#pragma once

#include "db/db.h"

struct release {
    char digest[80];
    int64_t disk_mib;
};

/* An organization's own template wins over a built-in one of the same name. */
int template_resolve(struct db *db, const char *organization_id, const char *reference, struct release *out,
                     struct error *err);

/* Blocks. */
int template_add_built_in(const char *name, const char *digest, const char *disk_mib, struct error *err);
