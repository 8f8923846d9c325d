/* The names of container images, by Docker's rules. Pure. */
#pragma once

#include "base/base.h"

#define DOCKER_HUB "docker.io"

enum {
    IMAGE_NAME_MAX = 700
};

/* In the order of PULL_POLICIES. */
enum pull_policy {
    PULL_MISSING,
    PULL_ALWAYS,
    PULL_NEVER
};
#define PULL_POLICIES "missing always never"

struct image_name {
    /* HOST or HOST:PORT, as image_registry() gives it. */
    char registry[272];
    char repository[272];
    /* A digest, or else a tag. */
    char version[136];
    /* All three. Every way to write one image gives the same text, and no template has such a name. */
    char text[IMAGE_NAME_MAX + 1];
};

/*
 * [REGISTRY/]NAME[:TAG][@DIGEST]. A name of one part is below "library" on Docker Hub, and in the default
 * registry. -ENOENT if it names no registry and the default is "".
 */
int image_name_parse(const char *text, const char *default_registry, struct image_name *out,
                     struct error *err);

/*
 * For the caller to free: the registry of a host or a URL, such as a key of Docker's config. It is in lower
 * case, and DOCKER_HUB for each of that registry's names.
 */
char *image_registry(const char *host_or_url);
