#include "dirty.h"

#include <stdio.h>
#include <sys/ioctl.h>

#include "base/fs.h"
#include "base/text.h"
#include "pool/pool.h"

enum {
    MAPS,
    PAGEMAP,
    MEM,
    STATUS,
    BATCH = 8192,
    REGIONS_MAX = 8,
    MAPS_LINES_MAX = 1 << 20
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

struct mapping {
    /* Where the file's first byte would be. */
    uint64_t address;
    struct run pages;
};

static FILE *open_maps(struct dirty *dirty) {
    return dirty->files.count > MEM ? fdopen(TAKE_FD(dirty->files.items[MAPS]), "r") : NULL;
}

/* The next private, writable mapping of the memory file. `lines` counts down. */
static bool next_mapping(FILE *maps, int *lines, struct mapping *out) {
    char line[PATH_MAX];
    while (maps && --*lines > 0 && fgets(line, sizeof line, maps)) {
        char *at;
        uint64_t start = strtoull(line, &at, 16), end = strtoull(at + 1, &at, 16);
        const char *rest = skip_prefix(at, " rw-p ");
        /* "(deleted)" may follow. */
        if (!rest || !strstr(rest, "/" POOL_MEMORY))
            continue;
        uint64_t offset = strtoull(rest, NULL, 16);
        *out = (struct mapping){start - offset, {offset / PAGE_BYTES, (end - start) / PAGE_BYTES}};
        return true;
    }
    return false;
}

int dirty_locate(struct dirty *dirty, struct error *err) {
    AUTO(fclose_at) FILE *maps = open_maps(dirty);
    struct mapping mapping;
    for (int lines = MAPS_LINES_MAX; next_mapping(maps, &lines, &mapping);) {
        dirty->address = mapping.address;
        if (mapping.pages.first == 0)
            return 0;
    }
    return error_set(err, -EIO, "the VMM has not mapped its memory file");
}

/* Its cost follows the pages that are mapped, not the size of the guest. */
static int scan_regions(const struct dirty *dirty, struct run range, struct pages *pages) {
    AUTO_FREE struct region *regions = xcalloc(BATCH, sizeof *regions);
    struct scan scan = {.size = sizeof scan,
                        .start = dirty->address + range.first * PAGE_BYTES,
                        .end = dirty->address + (range.first + range.count) * PAGE_BYTES,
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

static int find_in(const struct dirty *dirty, struct run range, struct pages *pages, struct error *err) {
    AUTO_FREE uint64_t *entries = xcalloc(BATCH, sizeof *entries);
    /* After a scan one entry is read all the same, which shows that the VMM was alive throughout. */
    size_t end = range.first + (scan_regions(dirty, range, pages) == 0 ? 1 : range.count);
    for (size_t first = range.first, count; first < end; first += count) {
        count = MIN(end - first, BATCH);
        if (read_exactly(dirty->files.items[PAGEMAP], entries, count * sizeof *entries,
                         (dirty->address / PAGE_BYTES + first) * sizeof *entries, err) < 0)
            return err->code;
        for (size_t i = 0; i < count; i++)
            if (entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED) && !(entries[i] & ENTRY_FILE))
                pages_add(pages, first + i, 1);
    }
    return 0;
}

int dirty_find(const struct dirty *dirty, struct pages *pages, struct error *err) {
    return find_in(dirty, (struct run){0, pages->count}, pages, err);
}

/* Between the first and the last mapping of one region, a page's address is certain. */
static int find_absent(struct dirty *dirty, struct mapping region, struct pages *absent, struct error *err) {
    if (region.pages.first >= absent->count)
        return 0;
    AUTO_PAGES struct pages present = pages_new(absent->count * PAGE_BYTES);
    region.pages.count = MIN(region.pages.count, absent->count - region.pages.first);
    dirty->address = region.address;
    if (region.pages.count > 0 && find_in(dirty, region.pages, &present, err) < 0)
        return err->code;
    pages_add(absent, region.pages.first, region.pages.count);
    pages_subtract(absent, &present);
    return 0;
}

int dirty_find_unmapped(struct dirty *dirty, struct pages *unmapped, struct pages *absent,
                        struct error *err) {
    AUTO(fclose_at) FILE *maps = open_maps(dirty);
    AUTO_PAGES struct pages mapped = pages_new(unmapped->count * PAGE_BYTES);
    struct mapping regions[REGIONS_MAX], mapping;
    size_t count = 0;
    int lines = MAPS_LINES_MAX;
    while (next_mapping(maps, &lines, &mapping)) {
        pages_add(&mapped, mapping.pages.first, mapping.pages.count);
        struct mapping *last = count > 0 ? &regions[count - 1] : NULL;
        if (last && last->address == mapping.address)
            last->pages.count = mapping.pages.first + mapping.pages.count - last->pages.first;
        else if (count < REGIONS_MAX)
            regions[count++] = mapping;
        else
            lines = 0;
    }
    /* A list that was cut short must not pass for memory that has been freed. */
    uint64_t entry;
    if (!maps || lines <= 0 || ferror(maps))
        return error_set(err, -EIO, "cannot list the VMM's mappings");
    if (read_exactly(dirty->files.items[PAGEMAP], &entry, sizeof entry, 0, err) < 0)
        return err->code;
    for (size_t i = 0; i < count; i++)
        if (find_absent(dirty, regions[i], absent, err) < 0)
            return err->code;
    pages_add(unmapped, 0, unmapped->count);
    pages_subtract(unmapped, &mapped);
    pages_intersect(absent, unmapped);
    return 0;
}

size_t dirty_size(const struct dirty *dirty, const char *label) {
    char text[4096] = "";
    if (dirty->files.count > STATUS)
        (void)!pread(dirty->files.items[STATUS], text, sizeof text - 1, 0);
    const char *found = strstr(text, label);
    return found ? strtoull(found + strlen(label), NULL, 10) * KIB / PAGE_BYTES : 0;
}

int dirty_read(const struct dirty *dirty, struct run run, void *out, struct error *err) {
    return read_exactly(dirty->files.items[MEM], out, run.count * PAGE_BYTES,
                        dirty->address + run.first * PAGE_BYTES, err);
}
