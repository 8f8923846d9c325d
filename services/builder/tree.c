#include "tree.h"

#include <uthash.h>

#include "base/fs.h"
#include "tar/reader.h"

enum {
    NODES_MAX = 1000000,
    NAMES_MAX = 256 << 20,
    LINKS_MAX = 40
};

struct item {
    struct node node;
    UT_hash_handle hh;
};

struct tree {
    struct item *items;
    struct extent used;
    size_t names_size;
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
        if (insert(tree, (struct node){above, S_IFDIR | 0755, .modified_at = node.modified_at}, err) < 0)
            return err->code;
    }
    return insert(tree, node, err);
}

static char *path_under(const char *prefix, const char *name) {
    AUTO_FREE char *clean = path_clean(name);
    return xasprintf("%s%s%s", prefix, *prefix && *clean ? "/" : "", clean);
}

static int add_entry(struct tree *tree, const char *prefix, struct tar_reader *reader,
                     struct archive_entry *entry, struct error *err) {
    AUTO_FREE char *path = path_under(prefix, archive_entry_pathname(entry));
    struct node node = {path, archive_entry_mode(entry), archive_entry_uid(entry), archive_entry_gid(entry),
                        archive_entry_mtime(entry)};
    if (archive_entry_hardlink(entry)) {
        AUTO_FREE char *target = path_under(prefix, archive_entry_hardlink(entry));
        const struct item *first = find(tree, target);
        if (!first)
            return error_set(err, -EINVAL, "the archive's hard link %.300s leads nowhere", path);
        node = first->node;
        node.path = path;
    } else if (S_ISLNK(node.mode)) {
        node.target = (char *)(archive_entry_symlink(entry) ?: "");
    } else if (S_ISREG(node.mode)) {
        node.content = tree_room(tree);
        node.content.size = MAX(archive_entry_size(entry), 0);
        if (spool_check_size(node.content.offset + node.content.size, "the archive's content", err) < 0)
            return err->code;
        if (tar_write_content(reader, entry, node.content.fd, (off_t)node.content.offset) < 0)
            return err->code ?: error_errno(err, "cannot write to build.dir");
    } else if (!S_ISDIR(node.mode) && !S_ISFIFO(node.mode)) {
        return 0;
    }
    return *path ? tree_add(tree, node, err) : 0;
}

int tree_add_archive(struct tree *tree, const char *prefix, tar_read_fn *read, void *ctx, struct error *err) {
    AUTO(tar_close) struct tar_reader reader;
    int r = tar_open(&reader, read, ctx, err);
    for (struct archive_entry *entry; r == 0 && (entry = tar_next(&reader));)
        r = add_entry(tree, prefix, &reader, entry, err);
    return err->code;
}

void tree_drop_ignored(struct tree *tree, const struct ignore *ignore) {
    struct item *item, *next;
    HASH_ITER (hh, tree->items, item, next)
        if (*item->node.path && ignore_matches(ignore, item->node.path))
            drop(tree, item);
    /* What an exception has kept needs its directories again. Adding them appends, and moves nothing else. */
    HASH_ITER (hh, tree->items, item, next) {
        AUTO_FREE char *above =
            xmemdup(item->node.path, (strrchr(item->node.path, '/') ?: item->node.path) - item->node.path);
        if (!find(tree, above))
            (void)tree_add(tree, (struct node){above, S_IFDIR | 0755, .modified_at = item->node.modified_at},
                           &(struct error){0});
    }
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
