#include "tree.h"

#include <uthash.h>

#include "base/fs.h"

enum {
    NODES_MAX = 1000000,
    NAMES_MAX = 256 << 20,
    LINKS_MAX = 40,
    ATTRIBUTES_MAX = 1 << 20
};

struct item {
    struct node node;
    /* Within tree_drop_ignored(). */
    bool is_kept;
    UT_hash_handle hh;
};

struct tree {
    struct item *items;
    struct extent used;
    size_t names_size;
    uint32_t last_link_id;
    bool sorted;
};

static struct item *find(const struct tree *tree, const char *path) {
    struct item *item;
    HASH_FIND_STR(tree->items, path, item);
    return item;
}

static void drop(struct tree *tree, struct item *item) {
    HASH_DEL(tree->items, item);
    free(item->node.path);
    free(item->node.target);
    free(item);
}

struct tree *tree_new(struct error *err) {
    int fd = spool_open(err);
    if (fd < 0)
        return NULL;
    struct tree *tree = NEW(struct tree);
    tree->used.fd = fd;
    (void)tree_add(tree, (struct node){"", S_IFDIR | 0755}, err);
    return tree;
}

void tree_free(struct tree *tree) {
    struct item *item, *next;
    HASH_ITER (hh, tree->items, item, next)
        drop(tree, item);
    close_at(&tree->used.fd);
    free(tree);
}

struct extent tree_room(const struct tree *tree) {
    return (struct extent){tree->used.fd, tree->used.size};
}

static int insert(struct tree *tree, struct node node, struct error *err) {
    tree->names_size += strlen(node.path) + strlen(node.target ?: "");
    if (HASH_COUNT(tree->items) >= NODES_MAX || tree->names_size > NAMES_MAX)
        return error_set(err, -EINVAL, "there are more than %d files, or %d MiB of names", NODES_MAX,
                         NAMES_MAX >> 20);
    struct item *item = NEW(struct item), *old = find(tree, node.path);
    item->node = node;
    item->node.path = xstrdup(node.path);
    item->node.target = node.target ? xstrdup(node.target) : NULL;
    if (old)
        drop(tree, old);
    HASH_ADD_KEYPTR(hh, tree->items, item->node.path, strlen(item->node.path), item);
    tree->sorted = false;
    return 0;
}

int tree_add(struct tree *tree, struct node node, struct error *err) {
    tree->used.size = MAX(tree->used.size, node.content.offset + node.content.size);
    AUTO_FREE char *above = xstrdup(node.path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        if (find(tree, above))
            break;
        if (insert(tree, (struct node){above, S_IFDIR | 0755, .modified = node.modified, .is_implied = true},
                   err) < 0)
            return err->code;
    }
    return insert(tree, node, err);
}

static char *path_under(const char *prefix, const char *name) {
    AUTO_FREE char *clean = path_clean(name);
    return xasprintf("%s%s%s", prefix, *prefix && *clean ? "/" : "", clean);
}

/* Each is its name, a NUL, the size of its value as a size_t, and the value. */
static int keep_attributes(struct tree *tree, struct archive_entry *entry, struct extent *out,
                           struct error *err) {
    const char *key;
    const void *value;
    size_t size;
    *out = tree_room(tree);
    for (archive_entry_xattr_reset(entry);
         archive_entry_xattr_next(entry, &key, &value, &size) == ARCHIVE_OK;)
        if (extent_append(out, key, strlen(key) + 1, err) < 0 ||
            extent_append(out, &size, sizeof size, err) < 0 || extent_append(out, value, size, err) < 0)
            return err->code;
    tree->used.size += out->size;
    return spool_check_size(tree->used.size, "the archive's content", err);
}

int node_add_attributes(const struct node *node, struct archive_entry *entry, struct error *err) {
    AUTO_BYTES struct bytes all = {0};
    if (extent_read(node->attributes, ATTRIBUTES_MAX, "a file's list of extended attributes", &all, err) < 0)
        return err->code;
    for (size_t at = 0, size; at < all.size; at += sizeof size + size) {
        const char *key = (char *)all.data + at;
        at += strlen(key) + 1;
        memcpy(&size, all.data + at, sizeof size);
        archive_entry_xattr_add_entry(entry, key, all.data + at + sizeof size, size);
    }
    return 0;
}

static int add_hard_link(struct tree *tree, char *path, const char *target, struct error *err) {
    struct item *first = find(tree, target);
    if (!first || S_ISDIR(first->node.mode))
        return error_set(err, -EINVAL, "the archive's hard link %.300s leads to no file", path);
    if (!first->node.link_id)
        first->node.link_id = ++tree->last_link_id;
    struct node node = first->node;
    node.path = path;
    return tree_add(tree, node, err);
}

static int add_entry(struct tree *tree, const char *prefix, struct tar_reader *reader,
                     struct archive_entry *entry, struct error *err) {
    AUTO_FREE char *path = path_under(prefix, archive_entry_pathname(entry));
    /* The top stays the directory that it is. */
    if (streq(path, prefix))
        return 0;
    if (archive_entry_hardlink(entry)) {
        AUTO_FREE char *target = path_under(prefix, archive_entry_hardlink(entry));
        return add_hard_link(tree, path, target, err);
    }
    struct node node = {path,
                        archive_entry_mode(entry),
                        archive_entry_uid(entry),
                        archive_entry_gid(entry),
                        {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)},
                        .device = archive_entry_rdev(entry)};
    if (keep_attributes(tree, entry, &node.attributes, err) < 0)
        return err->code;
    if (S_ISLNK(node.mode)) {
        node.target = (char *)(archive_entry_symlink(entry) ?: "");
    } else if (S_ISREG(node.mode)) {
        node.content = tree_room(tree);
        node.content.size = MAX(archive_entry_size(entry), 0);
        if (spool_check_size(node.content.offset + node.content.size, "the archive's content", err) < 0)
            return err->code;
        if (tar_write_content(reader, entry, node.content.fd, (off_t)node.content.offset) < 0)
            return err->code ?: error_errno(err, "cannot write to build.dir");
    } else if (S_ISSOCK(node.mode)) {
        return 0;
    }
    return tree_add(tree, node, err);
}

static int open_archive(struct tar_reader *reader, tar_read_fn *read, void *ctx, struct error *err) {
    struct archive *archive = checked(archive_read_new());
    (void)archive_read_support_filter_bzip2(archive);
    (void)archive_read_support_filter_xz(archive);
    return tar_open_with(reader, archive, read, ctx, err);
}

int tree_add_archive(struct tree *tree, const char *prefix, tar_read_fn *read, void *ctx, struct error *err) {
    AUTO(tar_close) struct tar_reader reader;
    int r = open_archive(&reader, read, ctx, err);
    if (r == 0 && *prefix)
        r = tree_add(tree, (struct node){(char *)prefix, S_IFDIR | 0755, .is_implied = true}, err);
    for (struct archive_entry *entry; r == 0 && (entry = tar_next(&reader));)
        r = add_entry(tree, prefix, &reader, entry, err);
    return err->code;
}

int tree_add_extent(struct tree *tree, const char *prefix, struct extent archive, struct error *err) {
    return tree_add_archive(tree, prefix, extent_take, &archive, err);
}

bool extent_is_archive(struct extent content) {
    struct error ignored;
    AUTO(tar_close) struct tar_reader reader;
    return open_archive(&reader, extent_take, &content, &ignored) == 0 && tar_next(&reader);
}

void tree_drop_ignored(struct tree *tree, const struct ignore *ignore) {
    struct item *item, *next;
    HASH_ITER (hh, tree->items, item, next) {
        if (*item->node.path && ignore_matches(ignore, item->node.path))
            continue;
        /* What an exception keeps needs its directories. */
        AUTO_FREE char *path = xstrdup(item->node.path);
        item->is_kept = true;
        for (char *slash; (slash = strrchr(path, '/'));) {
            *slash = '\0';
            struct item *above = find(tree, path);
            if (!above || TAKE_AS(above->is_kept, true))
                break;
        }
    }
    HASH_ITER (hh, tree->items, item, next)
        if (!TAKE_AS(item->is_kept, false))
            drop(tree, item);
}

const struct node *tree_find(const struct tree *tree, const char *wanted) {
    AUTO_FREE char *path = path_clean(wanted);
    size_t end = 0;
    for (int links = 0; links <= LINKS_MAX;) {
        end += strcspn(path + end, "/");
        AUTO_FREE char *part = xmemdup(path, end);
        const struct item *item = find(tree, part);
        if (!item || (!item->node.target && !path[end]))
            return item ? &item->node : NULL;
        if (!item->node.target) {
            end++;
            continue;
        }
        AUTO_FREE char *joined =
            xasprintf("%s/../%s%s", *item->node.target == '/' ? "" : part, item->node.target, path + end);
        free(TAKE_AS(path, path_clean(joined)));
        end = 0;
        links++;
    }
    return NULL;
}

static int by_path(const struct item *a, const struct item *b) {
    return strcmp(a->node.path, b->node.path);
}

const struct node *tree_next(struct tree *tree, const struct node *node) {
    if (!TAKE_AS(tree->sorted, true))
        HASH_SORT(tree->items, by_path);
    return (const struct node *)(node ? ((const struct item *)node)->hh.next : tree->items);
}
