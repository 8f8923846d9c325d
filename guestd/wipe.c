#include "wipe.h"

#include <linux/fs.h>
#include <linux/fsmap.h>
#include <sys/ioctl.h>

#include "base/fs.h"

enum {
    BLOCK = 4096,
    PIECE = 1 << 20,
    RECORDS = 1024
};

/* The rest return -1 with errno set. */

/* Only what is not zero is written, so that the holes of a sparse disk stay holes. */
static int overwrite(int device, uint64_t start, uint64_t size) {
    static _Alignas(BLOCK) uint8_t piece[PIECE];
    for (uint64_t at = start; at < start + size; at += PIECE) {
        size_t length = MIN(start + size - at, PIECE);
        if (read_at(device, piece, length, at) < 0)
            return -1;
        if (!piece[0] && memcmp(piece, piece + 1, length - 1) == 0)
            continue;
        memset(piece, 0, length);
        if (write_at(device, piece, length, at) < 0)
            return -1;
    }
    return 0;
}

/* Firecracker's disks have no discard. */
static int wipe_range(int device, uint64_t start, uint64_t size) {
    return ioctl(device, BLKDISCARD, (uint64_t[]){start, size}) == 0 ? 0 : overwrite(device, start, size);
}

static int wipe_free_blocks(int root, int device) {
    AUTO_FREE struct fsmap_head *map = xcalloc(1, fsmap_sizeof(RECORDS));
    map->fmh_count = RECORDS;
    map->fmh_keys[1] = (struct fsmap){.fmr_device = UINT32_MAX,
                                      .fmr_flags = UINT32_MAX,
                                      .fmr_physical = UINT64_MAX,
                                      .fmr_owner = UINT64_MAX,
                                      .fmr_offset = UINT64_MAX};
    for (;; fsmap_advance(map)) {
        if (ioctl(root, FS_IOC_GETFSMAP, map) < 0)
            return -1;
        for (const struct fsmap *range = map->fmh_recs; range < map->fmh_recs + map->fmh_entries; range++)
            if (range->fmr_flags & FMR_OF_SPECIAL_OWNER && range->fmr_owner == FMR_OWN_FREE &&
                wipe_range(device, range->fmr_physical, range->fmr_length) < 0)
                return -1;
        if (map->fmh_entries == 0 || map->fmh_recs[map->fmh_entries - 1].fmr_flags & FMR_OF_LAST)
            return 0;
    }
}

int wipe_unused(const char *root_path, const char *device_path, uint64_t tail, struct error *err) {
    AUTO_CLOSE int root = open(root_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int device = open(device_path, O_RDWR | O_DIRECT | O_CLOEXEC);
    uint64_t size;
    /* A freeze commits the journal, before which a deleted file's blocks are not free. */
    if (root < 0 || device < 0 || ioctl(device, BLKGETSIZE64, &size) < 0 || ioctl(root, FIFREEZE, 0) < 0)
        return error_errno(err, "cannot freeze the disk");
    int r = 0;
    if (fsync(device) < 0 || wipe_free_blocks(root, device) < 0 ||
        wipe_range(device, size - tail, tail) < 0 || fsync(device) < 0)
        r = error_errno(err, "cannot wipe the disk's unused blocks");
    if (ioctl(root, FITHAW, 0) < 0)
        return error_errno(err, "cannot thaw the disk");
    return r;
}
