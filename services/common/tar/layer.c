#include "tar/layer.h"

#include <linux/openat2.h>
#include <sys/xattr.h>
#include <uthash.h>

#include "base/fs.h"
#include "base/text.h"
#include "tar/reader.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
/* For calls that take no directory. */
#define PATH_AT(directory, name) PATH("/proc/self/fd/%d/%s", directory, name)

enum {
    DEPTH_MAX = 256
};

/* 64 inodes, by their number divided by that. */
struct marks {
    uint64_t group, bits;
    UT_hash_handle hh;
};

struct layer {
    struct tar_reader reader;
    int root;
    enum layer_mode mode;
    /* What this layer has made, and the directories above it. A whiteout spares those, wherever it stands. */
    struct marks *made;
    /* The directories that have been given an entry's time, which what is then put in them must not change.
     */
    struct marks *dated;
    /* The last entry's directory, since the next mostly shares it; and the time to give back to it. */
    char *parent_path;
    int parent;
    struct timespec parent_time;
};

static struct marks *marks_of(const struct marks *set, ino_t inode) {
    struct marks *marks;
    HASH_FIND(hh, set, &(uint64_t){inode / 64}, sizeof(uint64_t), marks);
    return marks;
}

static bool is_marked(const struct marks *set, ino_t inode) {
    const struct marks *marks = marks_of(set, inode);
    return marks && marks->bits >> inode % 64 & 1;
}

/* False if it had been marked, or is not there. */
static bool mark_in(struct marks **set, int parent, const char *name) {
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || is_marked(*set, status.st_ino))
        return false;
    struct marks *marks = marks_of(*set, status.st_ino);
    if (!marks) {
        marks = NEW(struct marks);
        marks->group = status.st_ino / 64;
        HASH_ADD(hh, *set, group, sizeof marks->group, marks);
    }
    marks->bits |= UINT64_C(1) << status.st_ino % 64;
    return true;
}

static bool mark(struct layer *layer, int parent, const char *name) {
    return layer->mode == LAYER_APPLY && mark_in(&layer->made, parent, name);
}

static void marks_free(struct marks *set) {
    struct marks *marks = set;
    HASH_CLEAR(hh, set);
    while (marks)
        free(TAKE_AS(marks, marks->hh.next));
}

static int open_inside(const struct layer *layer, const char *path) {
    return dir_open_resolved(layer->root, path, O_PATH, RESOLVE_IN_ROOT);
}

/* The rest return -1 with errno set, unless the reader has its error already. */

static int open_or_make(struct layer *layer, const char *path, struct archive_entry *entry, int depth) {
    int fd = open_inside(layer, path);
    if (fd >= 0 || errno != ENOENT || depth > DEPTH_MAX)
        return fd;
    const char *name = path_last(path);
    AUTO_FREE char *above = xmemdup(path, name > path ? name - path - 1 : 0);
    AUTO_CLOSE int parent = open_or_make(layer, above, entry, depth + 1);
    if (parent < 0 || mkdirat(parent, name, 0755) < 0 ||
        (layer->mode == LAYER_MERGE &&
         fchownat(parent, name, archive_entry_uid(entry), archive_entry_gid(entry), 0) < 0))
        return -1;
    return open_inside(layer, path);
}

static void leave(struct layer *layer) {
    if (layer->parent >= 0 && layer->parent_time.tv_nsec != UTIME_OMIT)
        (void)utimensat(layer->parent, ".", (struct timespec[]){{.tv_nsec = UTIME_OMIT}, layer->parent_time},
                        0);
    close_at(&layer->parent);
}

static int enter(struct layer *layer, const char *path, struct archive_entry *entry) {
    if (layer->parent >= 0 && streq(path, layer->parent_path))
        return 0;
    leave(layer);
    free(TAKE_AS(layer->parent_path, xstrdup(path)));
    if ((layer->parent = open_or_make(layer, path, entry, 0)) < 0)
        return -1;
    struct stat status;
    layer->parent_time.tv_nsec = UTIME_OMIT;
    if (fstat(layer->parent, &status) == 0 && is_marked(layer->dated, status.st_ino))
        layer->parent_time = status.st_mtim;
    /* The root is marked from the start, which ends this. */
    (void)mark(layer, layer->parent, ".");
    for (struct path up = {".."}; mark(layer, layer->parent, up.text);)
        up = path_of("%s/..", up.text);
    return 0;
}

static int remove_tree(int parent, const char *name) {
    int r = tree_remove(PATH_AT(parent, name), &(struct error){0});
    errno = -r;
    return r < 0 ? -1 : 0;
}

static int white_out(const struct layer *layer, int parent, const char *name, int depth) {
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    /* A directory on which /proc or the like is mounted can only be emptied. */
    if (!is_marked(layer->made, status.st_ino))
        return remove_tree(parent, name) == 0 || errno == EBUSY ? 0 : -1;
    AUTO_DIR DIR *dir = S_ISDIR(status.st_mode) && depth < DEPTH_MAX ? dir_open_at(parent, name) : NULL;
    DIR_FOREACH (child, dir)
        if (white_out(layer, dirfd(dir), child->d_name, depth + 1) < 0)
            return -1;
    return 0;
}

static int set_attributes(int parent, const char *name, struct archive_entry *entry, bool is_copy) {
    struct timespec modified = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    /* In this order, since a change of owner takes set-id bits and capabilities away. */
    if (fchownat(parent, name, archive_entry_uid(entry), archive_entry_gid(entry), AT_SYMLINK_NOFOLLOW) < 0 ||
        (archive_entry_filetype(entry) != AE_IFLNK &&
         fchmodat(parent, name, archive_entry_perm(entry), 0) < 0))
        return -1;
    const char *key;
    const void *value;
    size_t size;
    /* Some are another system's, or not for this type of file. A COPY also does without those that do not
     * fit. */
    for (archive_entry_xattr_reset(entry);
         archive_entry_xattr_next(entry, &key, &value, &size) == ARCHIVE_OK;)
        if (lsetxattr(PATH_AT(parent, name), key, value, size, 0) < 0 && !is_copy && errno != ENOTSUP &&
            errno != EPERM)
            return -1;
    return utimensat(parent, name, (struct timespec[]){modified, modified}, AT_SYMLINK_NOFOLLOW);
}

static int make_hard_link(const struct layer *layer, const char *target, const char *name) {
    AUTO_FREE char *path = path_clean(target);
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    AUTO_CLOSE int parent = open_inside(layer, slash ? path : "");
    return parent < 0 ? -1 : linkat(parent, slash ? slash + 1 : path, layer->parent, name, 0);
}

/* Fails with EEXIST if the name is taken. */
static int make_new(struct layer *layer, struct archive_entry *entry, const char *name) {
    if (archive_entry_hardlink(entry))
        return make_hard_link(layer, archive_entry_hardlink(entry), name);
    mode_t type = archive_entry_filetype(entry);
    if (type == AE_IFDIR)
        return mkdirat(layer->parent, name, 0700);
    if (type == AE_IFLNK)
        return symlinkat(archive_entry_symlink(entry) ?: "", layer->parent, name);
    if (type != AE_IFREG)
        return mknodat(layer->parent, name, type | 0600, archive_entry_rdev(entry));
    AUTO_CLOSE int fd = openat(layer->parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? -1 : tar_write_content(&layer->reader, entry, fd, 0);
}

static bool is_directory(const struct layer *layer, const char *name) {
    struct stat status;
    return fstatat(layer->parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

static bool leads_to_directory(const struct layer *layer, const char *path) {
    AUTO_CLOSE int fd = open_inside(layer, path);
    return fd >= 0;
}

static int apply(struct layer *layer, struct archive_entry *entry, const char *path) {
    const char *name = path_last(path);
    const char *hidden = layer->mode == LAYER_APPLY ? skip_prefix(name, WHITEOUT) : NULL;
    AUTO_FREE char *above = xmemdup(path, name > path ? name - path - 1 : 0);
    if (enter(layer, above, entry) < 0)
        return -1;
    if (hidden && (!*hidden || streq(hidden, ".") || streq(hidden, "..")))
        return error_set(layer->reader.err, -EINVAL, "the layer's whiteout %.300s names no file", path);
    if (hidden)
        return white_out(layer, layer->parent, streq(name, OPAQUE) ? "." : hidden, 0);

    bool wants_directory = archive_entry_filetype(entry) == AE_IFDIR && !archive_entry_hardlink(entry);
    int r = make_new(layer, entry, name);
    if (r < 0 && !layer->reader.err->code && errno == EEXIST) {
        bool has_directory = is_directory(layer, name);
        bool stays =
            layer->mode == LAYER_MERGE || (layer->mode == LAYER_UPDATE && wants_directory && !has_directory);
        if (stays && leads_to_directory(layer, path))
            return errno = EISDIR, wants_directory ? 0 : -1;
        if (layer->mode == LAYER_UPDATE && has_directory && !wants_directory)
            return errno = EISDIR, -1;
        r = has_directory && wants_directory ? 0 : remove_tree(layer->parent, name) ?: make_new(layer, entry, name);
    }
    if (r < 0)
        return r;
    (void)mark(layer, layer->parent, name);
    if (wants_directory)
        (void)mark_in(&layer->dated, layer->parent, name);
    return archive_entry_hardlink(entry)
               ? 0
               : set_attributes(layer->parent, name, entry, layer->mode == LAYER_UPDATE);
}

int layer_apply(int root, enum layer_mode mode, tar_read_fn *read, void *ctx, struct error *err) {
    struct layer layer = {.root = root, .mode = mode, .parent = -1};
    (void)mark(&layer, root, ".");
    (void)tar_open(&layer.reader, read, ctx, err);
    for (struct archive_entry *entry; err->code == 0 && (entry = tar_next(&layer.reader));) {
        AUTO_FREE char *path = path_clean(archive_entry_pathname(entry));
        if (*path && apply(&layer, entry, path) < 0 && err->code == 0)
            error_errno(err, "/%.300s", path);
    }
    tar_close(&layer.reader);
    leave(&layer);
    free(layer.parent_path);
    marks_free(layer.made);
    marks_free(layer.dated);
    return err->code;
}
