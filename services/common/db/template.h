/* Template names, and the releases that they stand for. */
#pragma once

#include "db/db.h"
#include "model/template.h"

struct release {
    char digest[80];
    /* 0 if it was asked for by its digest alone. */
    int64_t template_id;
    bool built_in;
    /* A sandbox's default size, and its least disk. */
    Berth__Resources resources;
    int64_t disk_mib;
};

/* An organization's own template wins over a built-in one of the same name. */
int release_find(struct db *db, const char *organization_id, const char *reference, struct release *out,
                 struct error *err);
