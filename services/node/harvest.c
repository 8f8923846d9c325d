#include "harvest.h"

#include "pool/pool.h"

enum {
    /* Left free, so that a snapshot does not take the room that running guests write to. */
    MARGIN_MIB = 64
};

int harvest_need_room(size_t pages, struct error *err) {
    intmax_t wanted_mib = (intmax_t)(pages * PAGE_BYTES / MIB) + MARGIN_MIB, free_mib = pool_free_mib();
    return free_mib < wanted_mib
               ? error_set(err, -ENOSPC, "it needs %jd MiB, and has %jd", wanted_mib, free_mib)
               : 0;
}

int harvest_write(const struct harvest *harvest, struct run run, const void *data, struct error *err) {
    return write_at(harvest->memory, data, run.count * PAGE_BYTES, run.first * PAGE_BYTES) < 0
               ? error_errno(err, "cannot write the snapshot's memory")
               : 0;
}

int harvest_prepare(struct harvest *harvest, uint64_t size, bool parent_is_base, struct error *err) {
    const char *parent = harvest->parent.text;
    harvest->changed = pages_new(size);
    harvest->written = pages_new(size);
    harvest->freed = pages_new(size);
    if (*parent)
        harvest->mapped = open(POOL_PATH(POOL_IMAGES, parent, POOL_MEMORY), O_RDONLY | O_CLOEXEC);
    /* The file has been removed from under the VM, which still has all of it mapped. */
    harvest->whole = *parent && harvest->mapped < 0;
    harvest->memory = open(POOL_PATH(POOL_IMAGES, harvest->name.text, POOL_MEMORY), O_WRONLY | O_CLOEXEC);
    if (harvest->memory < 0 || (harvest->mapped >= 0 ? file_clone_into(harvest->mapped, harvest->memory)
                                                     : ftruncate(harvest->memory, (off_t)size)) < 0)
        return error_errno(err, "cannot clone the memory file");
    if (harvest->mapped >= 0 && !parent_is_base &&
        pages_read(&harvest->changed, POOL_PATH(POOL_IMAGES, parent, POOL_CHANGED), err) < 0)
        return err->code;
    return harvest->harvester->prepare(harvest, err);
}

int harvest_finish(struct harvest *harvest, struct error *err) {
    int r = harvest->harvester->finish(harvest, err);
    free(TAKE(harvest->buffer));
    return r ?: pages_write(&harvest->changed, POOL_PATH(POOL_IMAGES, harvest->name.text, POOL_CHANGED), err);
}

void harvest_done(struct harvest *harvest) {
    close_at(&harvest->mapped);
    close_at(&harvest->memory);
    sock_fds_done(&harvest->dirty.files);
    pages_done(&harvest->changed);
    pages_done(&harvest->written);
    pages_done(&harvest->freed);
    free(TAKE(harvest->buffer));
}
