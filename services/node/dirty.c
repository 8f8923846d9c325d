#include "dirty.h"

#include <stdio.h>
#include <sys/ioctl.h>

#include "base/fs.h"
#include "pool/pool.h"

enum {
    MAPS,
    PAGEMAP,
    MEM,
    BATCH = 8192,
    MAPS_LINES_MAX = 100000
};

/* Documentation/admin-guide/mm/pagemap.rst. Debian 12's headers lack the ioctl, which came with Linux 6.7. */
#define ENTRY_PRESENT (UINT64_C(1) << 63)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_FILE (UINT64_C(1) << 61)
enum {
    IS_FILE = 1 << 2,
    IS_PRESENT = 1 << 3,
    IS_SWAPPED = 1 << 4
};
struct region {
    uint64_t start, end, categories;
};
struct scan {
    uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
    uint64_t inverted, all_of, any_of, returned;
};
#define SCAN_IOCTL _IOWR('f', 16, struct scan)

DEFINE_CLEANUP(FILE, fclose)

int dirty_locate(struct dirty *dirty, struct error *err) {
    AUTO(fclose_at)
    FILE *maps = dirty->files.count > MEM ? fdopen(TAKE_FD(dirty->files.items[MAPS]), "r") : NULL;
    char line[PATH_MAX];
    for (int i = 0; maps && i < MAPS_LINES_MAX && fgets(line, sizeof line, maps); i++) {
        /* "(deleted)" may follow. */
        if (strstr(line, " rw-p 00000000 ") && strstr(line, "/" POOL_MEMORY)) {
            dirty->address = strtoull(line, NULL, 16);
            return 0;
        }
    }
    return error_set(err, -EIO, "the VMM has not mapped its memory file");
}

/* Its cost follows the pages that are mapped, not the size of the guest. */
static int scan_regions(const struct dirty *dirty, struct pages *pages) {
    AUTO_FREE struct region *regions = xcalloc(BATCH, sizeof *regions);
    struct scan scan = {.size = sizeof scan,
                        .start = dirty->address,
                        .end = dirty->address + pages->count * PAGE_BYTES,
                        .regions = (uintptr_t)regions,
                        .region_count = BATCH,
                        .inverted = IS_FILE,
                        .all_of = IS_FILE,
                        .any_of = IS_PRESENT | IS_SWAPPED};
    for (; scan.start < scan.end; scan.start = scan.walk_end) {
        int count = ioctl(dirty->files.items[PAGEMAP], SCAN_IOCTL, &scan);
        if (count < 0)
            return -errno;
        for (int i = 0; i < count; i++)
            pages_add(pages, (regions[i].start - dirty->address) / PAGE_BYTES,
                      (regions[i].end - regions[i].start) / PAGE_BYTES);
    }
    return 0;
}

/* A process that has ended gives nothing, which must not pass for zeros. */
static int read_exactly(int fd, void *out, size_t size, uint64_t offset, struct error *err) {
    for (ssize_t done = 0, got; (size_t)done < size; done += got)
        if ((got = pread(fd, (char *)out + done, size - done, (off_t)offset + done)) <= 0)
            return got < 0 ? error_errno(err, "cannot read the VMM's memory")
                           : error_set(err, -ESRCH, "the VMM has ended");
    return 0;
}

int dirty_find(const struct dirty *dirty, struct pages *pages, struct error *err) {
    AUTO_FREE uint64_t *entries = xcalloc(BATCH, sizeof *entries);
    /* After a scan one entry is read all the same, which shows that the VMM was alive throughout. */
    size_t total = scan_regions(dirty, pages) == 0 ? 1 : pages->count;
    for (size_t first = 0, count; first < total; first += count) {
        count = MIN(total - first, BATCH);
        if (read_exactly(dirty->files.items[PAGEMAP], entries, count * sizeof *entries,
                         (dirty->address / PAGE_BYTES + first) * sizeof *entries, err) < 0)
            return err->code;
        for (size_t i = 0; i < count; i++)
            if (entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED) && !(entries[i] & ENTRY_FILE))
                pages_add(pages, first + i, 1);
    }
    return 0;
}

int dirty_read(const struct dirty *dirty, struct run run, void *out, struct error *err) {
    return read_exactly(dirty->files.items[MEM], out, run.count * PAGE_BYTES,
                        dirty->address + run.first * PAGE_BYTES, err);
}
