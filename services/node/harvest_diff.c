/*
 * Firecracker writes the pages that were dirtied since its last snapshot into the VM's sparse file `diff`.
 * That is never emptied, so its data is all that differs from the file that the VM maps, and a snapshot that
 * is lost on the node's side loses nothing. It is copied from once the guest runs again.
 *
 * Firecracker forgets which pages were dirty even if it cannot flush them. So a mark lies beside the file
 * during each save, and while one is left over, Firecracker is asked for every page.
 *
 * Where the guest has freed memory, Firecracker maps anonymous zeros over the file for good, without counting
 * that as a write. There a hole in `diff` stands for zeros, and a page that is not in memory is stale.
 */
#include "harvest.h"
#include "node.h"
#include "pool/pool.h"

#define MARK "saving"

enum {
    RUN_PAGES = MIB / PAGE_BYTES
};

static struct path mark_of(const struct harvest *harvest) {
    return pool_path(POOL_VMS, harvest->vm_id.text, MARK);
}

/* With the mark there, the next save replaces all that the file holds. */
static void undo(struct harvest *harvest) {
    AUTO_CLOSE int diff = open(POOL_PATH(POOL_VMS, harvest->vm_id.text, POOL_DIFF), O_WRONLY | O_CLOEXEC);
    if (access(mark_of(harvest).text, F_OK) == 0)
        (void)!ftruncate(diff, 0);
}

static int prepare(struct harvest *harvest, struct error *err) {
    harvest->whole |= !node.has_exact_holes || access(mark_of(harvest).text, F_OK) == 0;
    undo(harvest);
    /* Firecracker also writes, as zeros, what was dirtied and has been freed. The node copies the rest. */
    size_t all = harvest->changed.count, peak = dirty_size(&harvest->dirty, "\nVmHWM:");
    if (harvest_need_room(dirty_size(&harvest->dirty, "\nRssAnon:") + (harvest->whole ? all : MIN(peak, all)),
                          err) < 0)
        return err->code;
    return file_replace(mark_of(harvest).text, "", 0, 0600, false, err);
}

/* `freed` gets the pages that no longer map the file, and `written` for now those of them that are stale. */
static int collect(struct harvest *harvest, struct error *err) {
    /* After a whole save it stays until the file has been thinned. */
    if (!harvest->whole)
        (void)unlink(mark_of(harvest).text);
    return dirty_find_unmapped(&harvest->dirty, &harvest->freed, &harvest->written, err);
}

static int punch(int fd, const struct pages *pages, struct error *err) {
    RUN_FOREACH (run, pages, SIZE_MAX)
        if (punch_hole(fd, run.first * PAGE_BYTES, run.count * PAGE_BYTES) < 0)
            return error_errno(err, "cannot make a hole");
    return 0;
}

struct sorting {
    /* What the snapshot must read as zeros, and what `diff` need not keep. */
    struct pages zeros, needless;
};

static void sorting_done(struct sorting *sorting) {
    pages_done(&sorting->zeros);
    pages_done(&sorting->needless);
}

/* `old` is what the VM maps there, if that is worth comparing. True if the page has to be copied. */
static bool sort(const struct harvest *harvest, size_t page, const uint8_t *data, const uint8_t *old,
                 struct sorting *sorting) {
    bool is_zero = page_is_zero(data), is_freed = pages_has(&harvest->freed, page);
    bool is_same = !is_freed && old && memcmp(data, old, PAGE_BYTES) == 0;
    if (is_same || (is_zero && is_freed))
        pages_add(&sorting->needless, page, 1);
    if (is_zero && !is_same)
        pages_add(&sorting->zeros, page, 1);
    return !is_same && !is_zero;
}

static int copy_run(struct harvest *harvest, int diff, struct run run, struct sorting *sorting,
                    struct error *err) {
    uint8_t *data = harvest->buffer, *old = harvest->whole && harvest->mapped >= 0 ? data + MIB : NULL;
    if (read_at(diff, data, run.count * PAGE_BYTES, run.first * PAGE_BYTES) < 0 ||
        (old && read_at(harvest->mapped, old, run.count * PAGE_BYTES, run.first * PAGE_BYTES) < 0))
        return error_errno(err, "cannot read the VM's memory");
    for (size_t start = 0, i = 0; i <= run.count; i++) {
        if (i < run.count &&
            sort(harvest, run.first + i, data + i * PAGE_BYTES, old ? old + i * PAGE_BYTES : NULL, sorting))
            continue;
        struct run part = {run.first + start, i - start};
        if (part.count > 0 && harvest_write(harvest, part, data + start * PAGE_BYTES, err) < 0)
            return err->code;
        pages_add(&harvest->changed, part.first, part.count);
        start = i + 1;
    }
    return 0;
}

static int finish(struct harvest *harvest, struct error *err) {
    uint64_t size = harvest->changed.count * PAGE_BYTES;
    AUTO_CLOSE int diff = open(POOL_PATH(POOL_VMS, harvest->vm_id.text, POOL_DIFF), O_RDWR | O_CLOEXEC);
    if (diff < 0)
        return error_errno(err, "cannot open the VM's memory");
    AUTO_PAGES struct pages data = pages_new(size);
    if (harvest->whole)
        pages_add(&data, 0, data.count);
    else if (pages_add_data(&data, diff, err) < 0)
        return err->code;

    AUTO(sorting_done) struct sorting sorting = {pages_new(size), pages_new(size)};
    pages_unite(&sorting.needless, &harvest->written);
    pages_intersect(&sorting.needless, &data);
    pages_subtract(&data, &sorting.needless);
    pages_unite(&sorting.zeros, &harvest->freed);
    pages_subtract(&sorting.zeros, &data);
    harvest->buffer = checked(malloc(2 * MIB));
    RUN_FOREACH (run, &data, RUN_PAGES)
        if (copy_run(harvest, diff, run, &sorting, err) < 0)
            return err->code;
    pages_unite(&harvest->changed, &sorting.zeros);
    if ((harvest->mapped >= 0 && punch(harvest->memory, &sorting.zeros, err) < 0) ||
        punch(diff, &sorting.needless, err) < 0)
        return err->code;
    (void)unlink(mark_of(harvest).text);
    return 0;
}

const struct harvester diff_harvester = {prepare, collect, finish, undo};
