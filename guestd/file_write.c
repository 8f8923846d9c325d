/* Writing files and archives. Each is on the disk before its answer is sent, unless `flush_follows`. */
#include <libgen.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/xattr.h>

#include "base/draft.h"
#include "base/fs.h"
#include "base/text.h"
#include "files.h"
#include "identity.h"
#include "tar/layer.h"
#include "trust/trust.h"

enum {
    LINKS_MAX = 40,
    COPY_SIZE = 16 * 1024
};

/* What a write makes or replaces. */
struct target {
    /* With no link at its end. */
    struct path path;
    bool exists;
    struct stat old;
};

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

static int find_target(const char *path, struct target *out, struct error *err) {
    if (follow_links(path, &out->path, err) < 0)
        return err->code;
    const char *found = out->path.text;
    out->exists = stat(found, &out->old) == 0;
    if (out->exists && file_require_regular(&out->old, path, err) < 0)
        return err->code;
    if (found[strlen(found) - 1] == '/')
        return error_set(err, -EINVAL, "%.300s ends in a slash, so it cannot name a file", path);
    /* Renaming over a file needs no right to it, but replacing its content should. */
    if (out->exists && faccessat(AT_FDCWD, found, W_OK, AT_EACCESS) < 0)
        return error_errno(err, "cannot write %.300s", path);
    return 0;
}

static int receive_into(struct job *job, int fd, const char *path, struct error *err) {
    const void *data;
    for (ssize_t size; (size = job_receive_data(job, &data, err)) != 0;)
        if (size < 0 || write_all(fd, data, size) < 0)
            return size < 0 ? (int)size : error_errno(err, "cannot write %.300s", path);
    return 0;
}

/*
 * The content is on the disk before it has its name, so that a crash leaves the old file or the new one.
 * Where the sync is left for later, ext4 keeps that order by itself for a file that replaces another.
 */
static int commit(struct job *job, struct draft *draft, const struct target *target, mode_t mode,
                  struct error *err) {
    bool syncs = !job_request(job)->flush_follows;
    if (fchmod(draft->fd, mode) < 0 || (syncs && file_sync_fd(draft->fd) < 0) ||
        draft_commit(draft, path_last(target->path.text), mode) < 0)
        return error_errno(err, "cannot write %.300s", target->path.text);
    return syncs ? file_sync_parent(target->path.text, err) : 0;
}

static int write_natively(struct job *job, const Berth__Guest__File *request, const struct target *target,
                          int directory, struct error *err) {
    const char *path = target->path.text;
    AUTO(draft_done) struct draft draft = DRAFT_NONE;
    if (draft_open(&draft, directory) < 0)
        return error_errno(err, "cannot write %.300s", path);
    if (receive_into(job, draft.fd, path, err) < 0)
        return err->code;

    /* What it replaces passes on its owner, where the account may give files away, and its mode. */
    mode_t mode = 0644;
    if (target->exists) {
        (void)!fchown(draft.fd, target->old.st_uid, target->old.st_gid);
        mode = target->old.st_mode & 0777;
    }
    return commit(job, &draft, target, request->has_mode ? request->mode : mode, err);
}

/* ---- As E2B has it: what writing into the file would give, once the whole upload has come. ---- */

static int give_to_account(int fd, const Berth__Guest__File *request, const char *path, struct error *err) {
    (void)!fchown(fd, setfsuid(-1), setfsgid(-1));
    if (file_set_metadata(fd, request->metadata, request->n_metadata) < 0)
        return error_errno(err, "cannot set the metadata of %.300s", path);
    return 0;
}

/* Access lists among them. The change of owner that follows removes a file's capabilities. */
static void copy_attributes(const char *from, int to) {
    char names[2 * ATTRIBUTE_BYTES], value[ATTRIBUTE_BYTES];
    ssize_t size = listxattr(from, names, sizeof names);
    for (const char *name = names; name - names < size; name += strlen(name) + 1) {
        ssize_t length = getxattr(from, name, value, sizeof value);
        if (length >= 0)
            (void)fsetxattr(to, name, value, length, 0);
    }
}

/* A new file in its place would not be its other names, what is mounted there, or the kernel's setting. */
static bool must_stay(const struct target *target) {
    struct statx status;
    if (!target->exists || statx(AT_FDCWD, target->path.text, 0, STATX_NLINK, &status) < 0)
        return false;
    return status.stx_nlink > 1 || status.stx_attributes & STATX_ATTR_MOUNT_ROOT ||
           file_is_virtual(target->path.text);
}

/* -1 with errno. The room is claimed first, so that a full disk leaves the old content too. */
static int copy_over(int from, int to) {
    uint8_t buffer[COPY_SIZE];
    off_t size = lseek(from, 0, SEEK_END);
    if (size > 0 && fallocate(to, FALLOC_FL_KEEP_SIZE, 0, size) < 0 && (errno == ENOSPC || errno == EDQUOT))
        return -1;
    for (off_t at = 0; at < size; at += COPY_SIZE) {
        size_t part = MIN(size - at, COPY_SIZE);
        if (read_at(from, buffer, part, at) < 0 || write_all(to, buffer, part) < 0)
            return -1;
    }
    return ftruncate(to, size);
}

static int write_in_place(struct job *job, const Berth__Guest__File *request, const char *path,
                          struct error *err) {
    AUTO_CLOSE int whole = open("/", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (whole < 0)
        return error_errno(err, "cannot write %.300s", path);
    if (receive_into(job, whole, path, err) < 0)
        return err->code;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || copy_over(whole, fd) < 0)
        return error_errno(err, "cannot write %.300s", path);
    if (give_to_account(fd, request, path, err) < 0)
        return err->code;
    return file_sync_fd(fd) < 0 ? error_errno(err, "cannot write %.300s", path) : 0;
}

static int write_as_e2b(struct job *job, const Berth__Guest__File *request, const struct target *target,
                        int directory, struct error *err) {
    const char *path = target->path.text;
    if (must_stay(target))
        return write_in_place(job, request, path, err);
    AUTO(draft_done) struct draft draft = DRAFT_NONE;
    if (draft_open(&draft, directory) < 0)
        return error_errno(err, "cannot write %.300s", path);
    if (target->exists)
        copy_attributes(path, draft.fd);
    if (give_to_account(draft.fd, request, path, err) < 0 || receive_into(job, draft.fd, path, err) < 0 ||
        commit(job, &draft, target, target->exists ? target->old.st_mode & 0777 : 0644, err) < 0)
        return err->code;
    /* Watchers are told of this as a write, which E2B's clients wait for. */
    (void)utimensat(directory, path_last(path),
                    (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_nsec = UTIME_NOW}},
                    AT_SYMLINK_NOFOLLOW);
    return 0;
}

int file_write_content(struct job *job, const Berth__Guest__File *request, const char *path,
                       struct error *err) {
    struct target target;
    if (find_target(path, &target, err) < 0)
        return err->code;
    AUTO_FREE char *copy = xstrdup(target.path.text);
    const char *parent = dirname(copy);
    if (file_make_directories(parent, !request->flush_follows, err) < 0)
        return err->code;
    AUTO_CLOSE int directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return error_errno(err, "cannot write %.300s", path);
    if ((request->e2b ? write_as_e2b : write_natively)(job, request, &target, directory, err) < 0)
        return err->code;
    return file_send_entry(job, request->e2b ? path : target.path.text, err);
}

/* ---- Archives ---- */

/* Padding follows the end marker, and the caller must get to send it. */
static int finish_archive(struct job *job, const char *path, struct error *err) {
    const void *data;
    for (ssize_t size; (size = job_receive_data(job, &data, err)) != 0;)
        if (size < 0)
            return (int)size;
    return file_sync_all(path, err) ?: file_send_entry(job, path, err);
}

int file_write_archive(struct job *job, const Berth__Guest__File *request, const char *path,
                       struct error *err) {
    if (file_make_directories(path, false, err) < 0)
        return err->code;
    AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return error_errno(err, "%.300s", path);
    /* A repository's index, which says what git tracks, may come last. */
    trust_pause();
    /* No set-id bits: every file becomes the account's, whoever owned it in the archive. */
    int r = tar_unpack(directory, 01777, job_receive_data, job, err);
    trust_resume();
    return r ?: finish_archive(job, path, err);
}

int file_write_layer(struct job *job, const Berth__Guest__File *request, const char *path,
                     struct error *err) {
    /* The disk alone, without /proc, /dev and whatever else is mounted on it. */
    AUTO_CLOSE int root = open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (root < 0)
        return error_errno(err, "cannot open the disk's root");
    enum layer_mode mode = LAYER_APPLY;
    if (request->action == BERTH__GUEST__ACTION__ACTION_MERGE_LAYER)
        mode = LAYER_MERGE;
    if (request->action == BERTH__GUEST__ACTION__ACTION_UPDATE_LAYER)
        mode = LAYER_UPDATE;
    trust_pause();
    int r = layer_apply(root, mode, job_receive_data, job, err);
    trust_resume();
    loop_post(identity_restore, NULL);
    return r ?: finish_archive(job, path, err);
}
