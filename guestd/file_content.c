/* Reading and writing files and archives. */
#include <libgen.h>
#include <linux/magic.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/statfs.h>

#include "base/draft.h"
#include "base/fs.h"
#include "base/text.h"
#include "files.h"
#include "identity.h"
#include "tar/layer.h"

enum {
    LINKS_MAX = 40
};

static int require_regular(const struct stat *status, const char *path, struct error *err) {
    if (S_ISREG(status->st_mode))
        return 0;
    return error_set(err, -EINVAL, "%.300s is %s, not a regular file", path,
                     S_ISDIR(status->st_mode)    ? "a directory"
                     : S_ISFIFO(status->st_mode) ? "a FIFO"
                     : S_ISSOCK(status->st_mode) ? "a socket"
                                                 : "a device");
}

/* The kernel's own files have a size that means nothing. */
static bool has_true_size(int fd, const struct stat *status) {
    struct statfs kind;
    return status->st_blocks > 0 || (fstatfs(fd, &kind) == 0 && kind.f_type != PROC_SUPER_MAGIC &&
                                     kind.f_type != SYSFS_MAGIC && kind.f_type != CGROUP2_SUPER_MAGIC);
}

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
    if (require_regular(&status, path, err) < 0)
        return err->code;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "%.300s", path);

    Berth__Guest__Extent extent = BERTH__GUEST__EXTENT__INIT;
    if (has_true_size(fd, &status))
        extent = choose_extent(request->range, status.st_size);
    if (extent.offset && lseek(fd, (off_t)extent.offset, SEEK_SET) < 0)
        return error_errno(err, "%.300s", path);
    if (job_send(job, GUEST_RESPONSE(EXTENT, extent, &extent), err) < 0)
        return err->code;

    AUTO_FREE uint8_t *buffer = checked(malloc(STREAM_CHUNK));
    for (uint64_t left = extent.size_known ? extent.length : UINT64_MAX; left > 0;) {
        ssize_t got = read(fd, buffer, MIN(left, STREAM_CHUNK));
        if (!extent.size_known && (got == 0 || (got < 0 && errno == EAGAIN)))
            break;
        if (got <= 0)
            return got < 0 ? error_errno(err, "%.300s", path)
                           : error_set(err, -EIO, "%.300s shrank while it was read", path);
        if (job_send_data(job, buffer, got, err) < 0)
            return err->code;
        left -= got;
    }
    return 0;
}

/* A write goes through links to their target, which need not exist, and leaves them links. */
static int follow_links(const char *path, struct path *out, struct error *err) {
    *out = path_of("%s", path);
    for (int hop = 0; hop < LINKS_MAX; hop++) {
        struct path target = {0};
        if (!*out->text)
            return error_set(err, -ENAMETOOLONG, "the path is too long");
        if (readlink(out->text, target.text, sizeof target.text - 1) < 0)
            return 0;
        *out = *target.text == '/' ? target : path_of("%s/%s", dirname(out->text), target.text);
    }
    return error_set(err, -ELOOP, "%.300s: %s", path, strerror(ELOOP));
}

static int receive_into(struct job *job, int fd, const char *path, struct error *err) {
    const void *data;
    for (ssize_t size; (size = job_receive_data(job, &data, err)) != 0;)
        if (size < 0 || write_all(fd, data, size) < 0)
            return size < 0 ? (int)size : error_errno(err, "cannot write %.300s", path);
    return 0;
}

/* So that a watcher sees a write, as E2B's clients expect. The file becomes the account's. */
static int write_in_place(struct job *job, const Berth__Guest__File *request, const char *path,
                          struct error *err) {
    /* First, or an upload that is refused at once could empty the file after a later one has written it. */
    const void *first = NULL;
    ssize_t size = job_receive_data(job, &first, err);
    if (size < 0)
        return (int)size;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);
    if (fd < 0)
        return error_errno(err, "cannot write %.300s", path);
    (void)!fchown(fd, setfsuid(-1), setfsgid(-1));
    if (file_set_metadata(fd, request->metadata, request->n_metadata) < 0)
        return error_errno(err, "cannot set the metadata of %.300s", path);
    if (write_all(fd, first, size) < 0)
        return error_errno(err, "cannot write %.300s", path);
    return receive_into(job, fd, path, err) ?: file_send_entry(job, path, err);
}

int file_write_content(struct job *job, const Berth__Guest__File *request, const char *path,
                       struct error *err) {
    struct path target;
    if (follow_links(path, &target, err) < 0)
        return err->code;
    struct stat old;
    bool replaces = stat(target.text, &old) == 0;
    if (replaces && require_regular(&old, path, err) < 0)
        return err->code;
    if (target.text[strlen(target.text) - 1] == '/')
        return error_set(err, -EINVAL, "%.300s ends in a slash, so it cannot name a file", path);
    /* Renaming over a file needs no right to it, but replacing its content should. */
    if (replaces && faccessat(AT_FDCWD, target.text, W_OK, AT_EACCESS) < 0)
        return error_errno(err, "cannot write %.300s", path);

    struct path copy = target;
    const char *parent = dirname(copy.text);
    if (file_make_directories(parent, err) < 0)
        return err->code;
    if (request->e2b)
        return write_in_place(job, request, path, err);
    AUTO_CLOSE int directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO(draft_done) struct draft draft = DRAFT_NONE;
    if (directory < 0 || draft_open(&draft, directory) < 0)
        return error_errno(err, "cannot write %.300s", path);
    if (receive_into(job, draft.fd, path, err) < 0)
        return err->code;

    /* What it replaces passes on its owner, where the account may give files away, and its mode. */
    if (replaces)
        (void)!fchown(draft.fd, old.st_uid, old.st_gid);
    mode_t mode = request->has_mode ? request->mode : replaces ? old.st_mode & 0777 : 0644;
    if (draft_commit(&draft, strrchr(target.text, '/') + 1, mode) < 0)
        return error_errno(err, "cannot write %.300s", path);
    return file_send_entry(job, target.text, err);
}

int file_read_archive(struct job *job, const Berth__Guest__File *request, const char *path,
                      struct error *err) {
    AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return error_errno(err, "%.300s", path);
    Berth__Guest__Extent unknown = BERTH__GUEST__EXTENT__INIT;
    return job_send(job, GUEST_RESPONSE(EXTENT, extent, &unknown), err)
               ?: tar_pack(directory, NULL, job_send_data, job, err);
}

/* Padding follows the end marker, and the caller must get to send it. */
static int finish_archive(struct job *job, const char *path, struct error *err) {
    const void *data;
    for (ssize_t size; (size = job_receive_data(job, &data, err)) != 0;)
        if (size < 0)
            return (int)size;
    return file_send_entry(job, path, err);
}

int file_write_archive(struct job *job, const Berth__Guest__File *request, const char *path,
                       struct error *err) {
    if (file_make_directories(path, err) < 0)
        return err->code;
    AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return error_errno(err, "%.300s", path);
    /* No set-id bits: every file becomes the account's, whoever owned it in the archive. */
    return tar_unpack(directory, 01777, job_receive_data, job, err) ?: finish_archive(job, path, err);
}

int file_write_layer(struct job *job, const Berth__Guest__File *request, const char *path,
                     struct error *err) {
    /* The disk alone, without /proc, /dev and whatever else is mounted on it. */
    AUTO_CLOSE int root = open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (root < 0)
        return error_errno(err, "cannot open the disk's root");
    int r = layer_apply(root, request->action == BERTH__GUEST__ACTION__ACTION_MERGE_LAYER, job_receive_data,
                        job, err);
    loop_post(identity_restore, NULL);
    return r ?: finish_archive(job, path, err);
}
