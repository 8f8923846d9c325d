#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "base/fs.h"
#include "base/text.h"
#include "tar/tar.h"
#include "tar/writer.h"

enum {
    /* Small, since guestd holds two for each download, however long that stalls. */
    BLOCK = 16 * 1024,
    DEPTH_MAX = 256
};

struct packer {
    struct archive *archive;
    /* These three are for a layer. The rules see a path without its first `top_length` bytes. */
    struct archive_entry_linkresolver *links;
    const struct ignore *ignored;
    size_t top_length;
    tar_write_fn *write;
    void *ctx;
    /* Its code is 0 until something fails. */
    struct error *err;
    uint8_t buffer[BLOCK];
};

static la_ssize_t on_block(struct archive *archive, void *arg, const void *data, size_t size) {
    struct packer *packer = arg;
    /* After a failure the end marker must not go out, or the archive would look whole. */
    return packer->err->code < 0 || packer->write(packer->ctx, data, size, packer->err) < 0
               ? -1
               : (la_ssize_t)size;
}

static int archive_failed(struct packer *packer, const char *path) {
    return packer->err->code
               ?: error_set(packer->err, -EIO, "%s: %s", path,
                            archive_error_string(packer->archive) ?: "tar error");
}

static int add_content(struct packer *packer, int fd, off_t size, const char *path) {
    while (size > 0) {
        ssize_t got = read(fd, packer->buffer, MIN(size, BLOCK));
        if (got <= 0)
            return got < 0 ? error_errno(packer->err, "%s", path)
                           : error_set(packer->err, -EIO, "%s shrank while it was read", path);
        if (archive_write_data(packer->archive, packer->buffer, got) < 0)
            return archive_failed(packer, path);
        size -= got;
    }
    return 0;
}

/* Of the open file, or else of the one that has that name. A SELinux label belongs to its own host. */
static void add_attributes(struct archive_entry *entry, int fd, const char *name) {
    if ((fd >= 0 ? flistxattr(fd, NULL, 0) : llistxattr(name, NULL, 0)) <= 0)
        return;
    AUTO_FREE char *keys = xcalloc(XATTR_LIST_MAX + 1, 1);
    AUTO_FREE char *value = xcalloc(XATTR_SIZE_MAX, 1);
    ssize_t size = fd >= 0 ? flistxattr(fd, keys, XATTR_LIST_MAX) : llistxattr(name, keys, XATTR_LIST_MAX);
    for (const char *key = keys; key - keys < size; key += strlen(key) + 1) {
        ssize_t length =
            fd >= 0 ? fgetxattr(fd, key, value, XATTR_SIZE_MAX) : lgetxattr(name, key, value, XATTR_SIZE_MAX);
        if (length >= 0 && !streq(key, "security.selinux"))
            archive_entry_xattr_add_entry(entry, key, value, length);
    }
}

static int add_children(struct packer *packer, int directory, const char *prefix, int depth);

/* With `follows`, `name` is a link to the file. */
static int add(struct packer *packer, int parent, const char *name, bool follows, const char *path,
               int depth) {
    struct stat status;
    const char *below = follows ? "" : path + packer->top_length;
    bool ignored = packer->ignored && *below && ignore_matches(packer->ignored, below);
    if (ignored && !ignore_has_exception_under(packer->ignored, below))
        return 0;
    /* A file that has gone since it was listed is no part of the directory. */
    if (fstatat(parent, name, &status, follows ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : error_errno(packer->err, "%s", path);
    bool is_device = S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode);
    if ((ignored && !S_ISDIR(status.st_mode)) || S_ISSOCK(status.st_mode) || (is_device && !packer->links))
        return 0;
    bool opens = S_ISREG(status.st_mode) || S_ISDIR(status.st_mode);
    AUTO_CLOSE int fd =
        opens ? openat(parent, name, O_RDONLY | (follows ? 0 : O_NOFOLLOW) | O_NONBLOCK | O_CLOEXEC) : -1;
    if (opens && (fd < 0 || fstat(fd, &status) < 0))
        return errno == ENOENT ? 0 : error_errno(packer->err, "%s", path);

    AUTO(archive_entry_free_at) struct archive_entry *entry = checked(archive_entry_new());
    archive_entry_copy_stat(entry, &status);
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    archive_entry_copy_pathname(entry, path);
    if (S_ISLNK(status.st_mode)) {
        ssize_t length = readlinkat(parent, name, (char *)packer->buffer, PATH_MAX);
        if (length < 0)
            return error_errno(packer->err, "%s", path);
        packer->buffer[length] = '\0';
        archive_entry_copy_symlink(entry, (char *)packer->buffer);
    }
    if (packer->links) {
        AUTO_FREE char *whole_name = xasprintf("/proc/self/fd/%d/%s", parent, name);
        add_attributes(entry, fd, whole_name);
        archive_entry_linkify(packer->links, &entry, &(struct archive_entry *){NULL});
    }
    if (archive_write_header(packer->archive, entry) < ARCHIVE_WARN)
        return archive_failed(packer, path);
    if (S_ISREG(status.st_mode) && !archive_entry_hardlink(entry))
        return add_content(packer, fd, status.st_size, path);
    return S_ISDIR(status.st_mode) ? add_children(packer, fd, path, depth + 1) : 0;
}

static int add_children(struct packer *packer, int directory, const char *prefix, int depth) {
    struct statfs kind;
    if (fstatfs(directory, &kind) == 0 && (kind.f_type == PROC_SUPER_MAGIC || kind.f_type == SYSFS_MAGIC))
        return 0;
    if (depth > DEPTH_MAX)
        return error_set(packer->err, -ELOOP, "directories are nested more than %d deep", DEPTH_MAX);
    AUTO_DIR DIR *dir = dir_open_at(directory, ".");
    if (!dir)
        return error_errno(packer->err, "%s", *prefix ? prefix : ".");
    DIR_FOREACH (child, dir) {
        AUTO_FREE char *path = xasprintf("%s%s%s", prefix, *prefix ? "/" : "", child->d_name);
        if (add(packer, directory, child->d_name, false, path, depth) < 0)
            return packer->err->code;
    }
    return 0;
}

static int pack(struct packer *packer, int top, const char *name) {
    struct archive *archive = packer->archive;
    packer->err->code = 0;
    /* GNU's format takes any bytes, any length and any size, where most readers of pax want UTF-8. */
    if ((packer->links ? layer_set_format(archive) : archive_write_set_format_gnutar(archive)) ||
        archive_write_set_bytes_per_block(archive, BLOCK) ||
        archive_write_set_bytes_in_last_block(archive, 512) ||
        archive_write_open(archive, packer, NULL, on_block, NULL) ||
        (*name ? add(packer, AT_FDCWD, PATH("/proc/self/fd/%d", top), true, name, 0)
               : add_children(packer, top, "", 0)) < 0 ||
        archive_write_close(archive))
        return archive_failed(packer, "the archive");
    return 0;
}

int tar_pack(int directory, tar_write_fn *write, void *ctx, struct error *err) {
    AUTO_FREE struct packer *packer = NEW(struct packer);
    AUTO(archive_write_free_at) struct archive *archive = checked(archive_write_new());
    *packer = (struct packer){archive, .write = write, .ctx = ctx, .err = err};
    return pack(packer, directory, "");
}

int tar_pack_layer(int top, const char *name, const struct ignore *ignored, tar_write_fn *write, void *ctx,
                   struct error *err) {
    AUTO_FREE struct packer *packer = NEW(struct packer);
    AUTO(archive_write_free_at) struct archive *archive = checked(archive_write_new());
    AUTO(archive_entry_linkresolver_free_at) struct archive_entry_linkresolver *links = layer_links_new();
    *packer = (struct packer){archive, links, ignored, *name ? strlen(name) + 1 : 0, write, ctx, err};
    return pack(packer, top, name);
}
