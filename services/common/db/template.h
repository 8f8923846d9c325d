/* The names of templates and of pulled images, and the releases that they stand for. */
#pragma once

#include "db/db.h"
#include "model/image_name.h"
#include "model/template.h"

/* Templates belong to an organization, and pulled images to one of its projects. */
struct owner {
    const char *organization_id, *project_id;
};

struct release {
    char digest[80];
    /* 0 if it was asked for by its digest alone, or is an image. */
    int64_t template_id;
    bool built_in;
    /* A sandbox's default size, and its least disk. */
    Berth__Resources resources;
    int64_t disk_mib;
    /* Of an image, and otherwise empty: its whole name, and the release that also runs its command. */
    char image[IMAGE_NAME_MAX + 1], starting_digest[80];
};

/* An organization's own template wins over a built-in one of the same name, and both over an image. */
int release_find(struct db *db, struct owner owner, const char *reference, struct release *out,
                 struct error *err);

/* The image that a name stands for if no template has it. Fails with the reason if it must stand for none. */
int image_for_name(struct db *db, const char *organization_id, const char *reference, struct image_name *out,
                   struct error *err);
