#include "extents.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

enum {
    BATCH = 1024,
    /* With any other flag, an extent's address does not say where its bytes are. */
    PLAIN_FLAGS = FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_SHARED | FIEMAP_EXTENT_MERGED
};

struct cursor {
    int fd;
    struct fiemap *map;
    size_t index;
};

/* NULL at the end, and where the file system does not say. */
static const struct fiemap_extent *current(struct cursor *cursor) {
    struct fiemap *map = cursor->map;
    if (cursor->index < map->fm_mapped_extents)
        return &map->fm_extents[cursor->index];
    const struct fiemap_extent *last = cursor->index ? &map->fm_extents[cursor->index - 1] : NULL;
    /* Without the flush, a range that was overwritten in the page cache would still show its old extent. */
    *map = (struct fiemap){.fm_start = last ? last->fe_logical + last->fe_length : 0,
                           .fm_length = FIEMAP_MAX_OFFSET,
                           .fm_flags = FIEMAP_FLAG_SYNC,
                           .fm_extent_count = BATCH};
    cursor->index = 0;
    return ioctl(cursor->fd, FS_IOC_FIEMAP, map) == 0 && map->fm_mapped_extents ? map->fm_extents : NULL;
}

void extents_drop_shared(struct pages *pages, int fd, int other_fd) {
    size_t size = sizeof(struct fiemap) + BATCH * sizeof(struct fiemap_extent);
    AUTO_FREE struct fiemap *first = xcalloc(1, size);
    AUTO_FREE struct fiemap *second = xcalloc(1, size);
    AUTO_PAGES struct pages shared = pages_new(pages->count * PAGE_BYTES);
    struct cursor ours = {fd, first}, theirs = {other_fd, second};
    for (const struct fiemap_extent *a, *b; (a = current(&ours)) && (b = current(&theirs));) {
        uint64_t a_end = a->fe_logical + a->fe_length, b_end = b->fe_logical + b->fe_length;
        uint64_t start = howmany(MAX(a->fe_logical, b->fe_logical), PAGE_BYTES),
                 end = MIN(a_end, b_end) / PAGE_BYTES;
        if (start < end && a->fe_flags & b->fe_flags & FIEMAP_EXTENT_SHARED &&
            !((a->fe_flags | b->fe_flags) & ~PLAIN_FLAGS) &&
            a->fe_physical - a->fe_logical == b->fe_physical - b->fe_logical)
            pages_add(&shared, start, end - start);
        (a_end <= b_end ? &ours : &theirs)->index++;
    }
    pages_subtract(pages, &shared);
}
