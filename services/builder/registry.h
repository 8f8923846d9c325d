/* Reads one repository of an OCI registry or of its mirrors, with the order's login for each of those. */
#pragma once

#include "model/mirrors.h"
#include "spool.h"

struct registry {
    struct image_name name;
    /* Its mirrors, and last itself. One that has failed is not asked again. */
    struct endpoint endpoints[MIRRORS_MAX + 1];
    int current, last;
    /* The header line that the current one last accepted, or NULL. */
    char *authorization;
};

/* `registry` is zeroed. */
int registry_open(struct registry *registry, const char *image, struct error *err);
void registry_done(struct registry *registry);

/* A manifest by tag or digest, or a blob. It replaces what the file of `into` held. */
int registry_get(struct registry *registry, bool is_manifest, const char *name, uint64_t max_size,
                 struct extent *into, struct error *err);
/* Whether the image's name still stands for that digest. Docker Hub does not count this as a pull. */
int registry_still_has(struct registry *registry, const char *digest, bool *out, struct error *err);
