/* Turns a file's difference from its origin into pieces. These block. */
#pragma once

#include "pack.h"
#include "peers.h"

/* A file to store. */
struct source {
    int fd;
    uint64_t size;
    /* The pages that may differ from the origin's. */
    struct pages suspects;
    /* The origin, to compare with; or -1. */
    int origin_fd;
    /* There is an origin, though not at hand: every suspect is stored. Otherwise no origin is all zeros. */
    bool origin_unseen;

    /* The result. Its pieces' `pack` is left for encode_list_packs(). */
    Berth__StoredFile stored;
    struct entry *entries;
};
#define SOURCE_NONE ((struct source){.fd = -1, .origin_fd = -1})

/* Leaves `suspects` empty. */
int source_open(struct source *source, const char *path, struct error *err);
void source_done(struct source *source);

int encode(struct source *source, const struct peers *peers, const struct secret_key *key, struct pack *pack,
           struct error *err);
/* Adds to the manifest's packs, which it grows, those that the source's pieces refer to. */
void encode_list_packs(struct source *source, Berth__Manifest *manifest);
