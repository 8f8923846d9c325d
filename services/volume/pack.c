#include "pack.h"

#include "manifest.h"
#include "store.h"

void pack_init(struct pack *pack, const char *key, uint64_t most_bytes) {
    *pack = (struct pack){.key = path_of("%s", key),
                          .part_size = MAX(most_bytes / (PARTS_MAX * 9 / 10), (size_t)PART_MIN),
                          .lock = PTHREAD_MUTEX_INITIALIZER};
}

void pack_done(struct pack *pack) {
    if (pack->upload)
        store->end(pack->upload);
    free(pack->buffer);
    free(pack->spare);
}

static struct part take_part(struct pack *pack) {
    size_t size = TAKE_AS(pack->filled, 0);
    return (struct part){++pack->part_count, pack->size - size, TAKE(pack->buffer), size};
}

static int send_part(struct pack *pack, const struct part *part, struct error *err) {
    int r = store->put_part(pack->upload, part, err);
    pthread_mutex_lock(&pack->lock);
    free(pack->spare);
    pack->spare = (uint8_t *)part->data;
    pthread_mutex_unlock(&pack->lock);
    return r;
}

int pack_append(struct pack *pack, const void *piece, size_t size, uint64_t *offset, struct error *err) {
    assert(size >= sizeof pack->tail && size <= PIECE_MAX);
    struct part part = {0};
    pthread_mutex_lock(&pack->lock);
    bool fills = pack->filled + size >= pack->part_size;
    int r = fills && !pack->upload ? store->begin(pack->key.text, &pack->upload, err) : 0;
    if (r == 0) {
        pack->buffer = pack->buffer ?: TAKE(pack->spare) ?: checked(malloc(pack->part_size + PIECE_MAX));
        memcpy(pack->buffer + pack->filled, piece, size);
        memcpy(pack->tail, (const uint8_t *)piece + size - sizeof pack->tail, sizeof pack->tail);
        *offset = pack->size;
        pack->filled += size;
        pack->size += size;
        part = fills ? take_part(pack) : part;
    }
    pthread_mutex_unlock(&pack->lock);
    return part.data ? send_part(pack, &part, err) : r;
}

static int store_rest(struct pack *pack, struct error *err) {
    if (!pack->upload)
        return store->put(pack->key.text, pack->buffer, pack->filled, err);
    struct part last = pack->filled ? take_part(pack) : (struct part){0};
    if (last.data && send_part(pack, &last, err) < 0)
        return err->code;
    return store->complete(pack->upload, pack->part_count, err);
}

int pack_finish(struct pack *pack, struct error *err) {
    uint8_t tail[sizeof pack->tail];
    if (pack->size == 0)
        return 0;
    if (store_rest(pack, err) < 0 ||
        store->get_range(pack->key.text, pack->size - sizeof tail, sizeof tail, tail, err) < 0)
        return err->code;
    /* It is a GCM tag, so no earlier attempt at this object ends the same way. */
    if (memcmp(tail, pack->tail, sizeof tail) != 0)
        return error_set(err, -EIO, "the object store did not keep %s as it was sent", pack->key.text);
    return 0;
}
