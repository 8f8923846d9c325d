/* Writes the object that holds a snapshot's pieces, a part at a time. These block. */
#pragma once

#include <pthread.h>

#include "base/fs.h"

struct pack {
    struct path key;
    size_t part_size;
    pthread_mutex_t lock;
    void *upload;
    /* The part that is being filled, and a buffer that an earlier one has left. */
    uint8_t *buffer, *spare;
    size_t filled;
    unsigned part_count;
    uint64_t size;
    /* The object's last bytes. */
    uint8_t tail[16];
};

/* It will hold at most `most_bytes`. Nothing is stored yet. */
void pack_init(struct pack *pack, const char *key, uint64_t most_bytes);
void pack_done(struct pack *pack);

/* From any thread. A piece is encrypted, and at most PIECE_MAX. */
int pack_append(struct pack *pack, const void *piece, size_t size, uint64_t *offset, struct error *err);
/* Stores the rest, and confirms that the store has this very object. An empty one is not stored. */
int pack_finish(struct pack *pack, struct error *err);
