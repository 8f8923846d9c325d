/* Reading files and archives. */
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "files.h"
#include "tar/tar.h"

static Berth__Guest__Extent choose_extent(const Berth__Guest__Range *range, uint64_t size) {
    Berth__Guest__Extent extent = BERTH__GUEST__EXTENT__INIT;
    extent.size_known = true;
    extent.file_size = extent.length = size;
    if (range) {
        extent.offset = range->from_end ? size - MIN(range->length, size) : MIN(range->offset, size);
        extent.length = MIN(range->length, size - extent.offset);
    }
    return extent;
}

int file_read_content(struct job *job, const Berth__Guest__File *request, const char *path,
                      struct error *err) {
    /* Looked at before it is opened, since opening a device or a FIFO has effects. */
    struct stat status;
    if (stat(path, &status) < 0)
        return error_errno(err, "%.300s", path);
    if (file_require_regular(&status, path, err) < 0)
        return err->code;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "%.300s", path);

    Berth__Guest__Extent extent = BERTH__GUEST__EXTENT__INIT;
    /* The kernel's own files have a size that means nothing. */
    if (status.st_blocks > 0 || !file_is_virtual(path))
        extent = choose_extent(request->range, status.st_size);
    if (extent.offset && lseek(fd, (off_t)extent.offset, SEEK_SET) < 0)
        return error_errno(err, "%.300s", path);
    if (job_send(job, GUEST_RESPONSE(EXTENT, extent, &extent), err) < 0)
        return err->code;

    for (uint64_t left = extent.size_known ? extent.length : UINT64_MAX; left > 0;) {
        uint8_t *buffer;
        ssize_t room = job_await_room(job, &buffer, err);
        if (room < 0)
            return (int)room;
        ssize_t got = read(fd, buffer, MIN(left, (uint64_t)room));
        if (!extent.size_known && (got == 0 || (got < 0 && errno == EAGAIN)))
            break;
        if (got <= 0)
            return got < 0 ? error_errno(err, "%.300s", path)
                           : error_set(err, -EIO, "%.300s shrank while it was read", path);
        job_add_data(job, got);
        left -= got;
    }
    return 0;
}

int file_read_archive(struct job *job, const Berth__Guest__File *request, const char *path,
                      struct error *err) {
    AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return error_errno(err, "%.300s", path);
    Berth__Guest__Extent unknown = BERTH__GUEST__EXTENT__INIT;
    return job_send(job, GUEST_RESPONSE(EXTENT, extent, &unknown), err)
               ?: tar_pack(directory, job_send_data, job, err);
}

int file_read_layer(struct job *job, const Berth__Guest__File *request, const char *path, struct error *err) {
    /* The disk alone, without /proc, /dev and whatever else is mounted on it. */
    AUTO_CLOSE int root = open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (root < 0)
        return error_errno(err, "cannot open the disk's root");
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    AUTO_FREE char *name = path_clean(path);
    AUTO_CLOSE int top = (int)syscall(SYS_openat2, root, *name ? name : ".", &how, sizeof how);
    if (top < 0)
        return error_errno(err, "%.300s", path);
    AUTO(ignore_done) struct ignore others = {0};
    ignore_all_but(&others, request->include);
    Berth__Guest__Extent unknown = BERTH__GUEST__EXTENT__INIT;
    return job_send(job, GUEST_RESPONSE(EXTENT, extent, &unknown), err)
               ?: tar_pack_layer(top, name, &others, job_send_data, job, err);
}
