/*
 * QEMU saves no memory. The pages that it has written in its private mapping are read from its process while
 * the guest is frozen, and up to 64 MiB of them wait in memory until it runs again.
 */
#include "harvest.h"
#include "pool/pool.h"

enum {
    BUFFER_PAGES = 16384
};

static int prepare(struct harvest *harvest, struct error *err) {
    struct pages *written = &harvest->written;
    if (dirty_locate(&harvest->dirty, err) < 0 || dirty_find(&harvest->dirty, written, err) < 0)
        return err->code;
    size_t expected = pages_total(written);
    pages_subtract(written, written);
    if (harvest->whole)
        pages_add(written, 0, written->count);
    /* Touched now, so that the frozen guest does not wait for its page faults. */
    harvest->buffer = checked(malloc(BUFFER_PAGES * PAGE_BYTES));
    explicit_bzero(harvest->buffer, MIN(expected, BUFFER_PAGES) * PAGE_BYTES);
    return harvest_need_room(expected, err);
}

static int write_run(const struct harvest *harvest, struct run run, const uint8_t *data, struct error *err) {
    /* Without a parent the file is one hole, which zeros need not fill. */
    return run.count == 1 && harvest->mapped < 0 && page_is_zero(data)
               ? 0
               : harvest_write(harvest, run, data, err);
}

/* The buffer gets the last of the written pages, from `buffered_from` on, end to end. */
static int collect(struct harvest *harvest, struct error *err) {
    if (dirty_find(&harvest->dirty, &harvest->written, err) < 0 ||
        pages_read(&harvest->freed, POOL_PATH(POOL_VMS, harvest->vm_id.text, POOL_FREED), err) < 0)
        return err->code;
    size_t left = pages_total(&harvest->written);
    uint8_t *end = harvest->buffer;
    RUN_FOREACH (run, &harvest->written, MIB / PAGE_BYTES) {
        if (dirty_read(&harvest->dirty, run, end, err) < 0 ||
            (left > BUFFER_PAGES && write_run(harvest, run, end, err) < 0))
            return err->code;
        if (left > BUFFER_PAGES)
            harvest->buffered_from = run.first + run.count;
        else
            end += run.count * PAGE_BYTES;
        left -= run.count;
    }
    return 0;
}

static int finish(struct harvest *harvest, struct error *err) {
    const uint8_t *data = harvest->buffer;
    for (struct run run = {harvest->buffered_from};
         (run = pages_next(&harvest->written, run, MIB / PAGE_BYTES)).count; data += run.count * PAGE_BYTES)
        if (write_run(harvest, run, data, err) < 0)
            return err->code;
    /* What the guest has freed and not written since may hold anything, so it counts as unchanged. */
    pages_subtract(&harvest->freed, &harvest->written);
    pages_intersect(&harvest->freed, &harvest->changed);
    RUN_FOREACH (run, &harvest->freed, SIZE_MAX)
        (void)punch_hole(harvest->memory, run.first * PAGE_BYTES, run.count * PAGE_BYTES);
    pages_subtract(&harvest->changed, &harvest->freed);
    pages_unite(&harvest->changed, &harvest->written);
    return 0;
}

const struct harvester mapped_harvester = {prepare, collect, finish};
