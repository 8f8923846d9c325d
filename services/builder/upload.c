#include "upload.h"

#include "base/clock.h"
#include "guest.h"
#include "mode.h"
#include "tar/writer.h"

struct upload {
    struct overrides overrides;
    int fd;
    struct archive *archive;
    struct archive_entry_linkresolver *links;
    bool has_entries;
};

static int failed(struct archive *archive, struct error *err) {
    return error_set(err, -EIO, "cannot write to build.dir: %s",
                     archive_error_string(archive) ?: "tar error");
}

struct upload *upload_new(struct overrides overrides, struct error *err) {
    int fd = spool_open(err);
    if (fd < 0)
        return NULL;
    AUTO(upload_free_at) struct upload *upload = NEW(struct upload);
    *upload = (struct upload){overrides, fd, checked(archive_write_new()), layer_links_new()};
    if (layer_set_format(upload->archive) || archive_write_open_fd(upload->archive, fd)) {
        (void)failed(upload->archive, err);
        return NULL;
    }
    return TAKE(upload);
}

void upload_free(struct upload *upload) {
    (void)archive_write_free(upload->archive);
    archive_entry_linkresolver_free(upload->links);
    close_at(&upload->fd);
    free(upload);
}

static int write_content(void *archive, const void *data, size_t size, struct error *err) {
    return archive_write_data(archive, data, size) < 0 ? failed(archive, err) : 0;
}

static int write_node(struct upload *upload, const struct node *node, size_t source, const char *path,
                      struct error *err) {
    AUTO(archive_entry_free_at) struct archive_entry *entry = checked(archive_entry_new());
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, node->mode);
    archive_entry_set_uid(entry, upload->overrides.uid < 0 ? node->uid : upload->overrides.uid);
    archive_entry_set_gid(entry, upload->overrides.gid < 0 ? node->gid : upload->overrides.gid);
    archive_entry_set_mtime(entry, node->modified.tv_sec, node->modified.tv_nsec);
    archive_entry_set_size(entry, (la_int64_t)node->content.size);
    archive_entry_set_rdev(entry, node->device);
    if (node->target)
        archive_entry_copy_symlink(entry, node->target);
    if (node->attributes.size && node_add_attributes(node, entry, err) < 0)
        return err->code;
    if (node->link_id) {
        archive_entry_set_dev(entry, source);
        archive_entry_set_ino64(entry, node->link_id);
        /* How many names are to come is not known, so the resolver must never forget it. */
        archive_entry_set_nlink(entry, INT32_MAX);
        archive_entry_linkify(upload->links, &entry, &(struct archive_entry *){NULL});
    }
    /* Headers count too: many names of one file with large attributes come to far more than their archive
     * did. */
    if (spool_check_size(lseek(upload->fd, 0, SEEK_CUR), "what is copied", err) < 0)
        return err->code;
    upload->has_entries = true;
    if (archive_write_header(upload->archive, entry) < ARCHIVE_WARN)
        return error_set(err, -EIO, "%.300s: %s", path, archive_error_string(upload->archive));
    return archive_entry_hardlink(entry) ? 0
                                         : extent_visit(node->content, write_content, upload->archive, err);
}

int upload_add(struct upload *upload, const struct pick *pick, const char *path, struct error *err) {
    struct node node = *pick->node;
    if (!pick->is_unpacked && upload->overrides.from_context)
        node.uid = node.gid = 0;
    if (!pick->is_unpacked && *upload->overrides.mode)
        (void)mode_apply(upload->overrides.mode, &node.mode);
    return write_node(upload, &node, pick->source, path, err);
}

int upload_add_picks(struct upload *upload, const struct picks *picks, bool implied, const char *directory,
                     struct error *err) {
    for (size_t i = 0; i < picks->count; i++) {
        AUTO_FREE char *path = xasprintf("%s%s%s", directory, *directory ? "/" : "", picks->items[i].name);
        if (picks->items[i].is_implied == implied && upload_add(upload, &picks->items[i], path, err) < 0)
            return err->code;
    }
    return 0;
}

int upload_add_directory(struct upload *upload, const char *path, mode_t mode, struct error *err) {
    struct node node = {.mode = S_IFDIR | mode, .modified = {clock_now() / 1000000}};
    return write_node(upload, &node, 0, path, err);
}

int upload_send(struct upload *upload, const char *sandbox_id, enum layer_mode mode, struct error *err) {
    if (!upload->has_entries)
        return 0;
    if (archive_write_close(upload->archive))
        return failed(upload->archive, err);
    return guest_write_layer(sandbox_id, mode, (struct extent){upload->fd, 0, lseek(upload->fd, 0, SEEK_END)},
                             err);
}
