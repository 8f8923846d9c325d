/* Reads one repository of an OCI registry, with the order's login for it. */
#pragma once

#include "reference.h"
#include "spool.h"

/* Zero it, and set the reference. */
struct registry {
    struct reference reference;
    bool plain_http;
    /* The header line that it last accepted, or NULL. */
    char *authorization;
};
void registry_done(struct registry *registry);

/* A manifest by tag or digest, or a blob. It replaces what the file of `into` held. */
int registry_get(struct registry *registry, bool is_manifest, const char *name, uint64_t max_size,
                 struct extent *into, struct error *err);
