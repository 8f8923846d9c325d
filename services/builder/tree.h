/*
 * Files that a build reads: its context, an image's archive, or what it copies from a stage. Their contents
 * lie end to end in one spool file, so no name of theirs ever reaches the host's file system.
 */
#pragma once

#include "spool.h"
#include "tar/reader.h"

struct node {
    /* As path_clean() gives it. The root is "". */
    char *path;
    /* With the type. */
    mode_t mode;
    uint32_t uid, gid;
    struct timespec modified;
    /* Of a symbolic link; NULL otherwise. */
    char *target;
    struct extent content;
    /* Extended attributes, for node_add_attributes(). */
    struct extent attributes;
    dev_t device;
    /* The same for all the names of one file, and 0 for a file that has one. */
    uint32_t link_id;
    /* A directory that had no entry of its own. */
    bool is_implied;
};

/* NULL on failure. */
struct tree *tree_new(struct error *err);
void tree_free(struct tree *tree);
DEFINE_CLEANUP(struct tree, tree_free)

/* Below `prefix`, from tar that is plain or in gzip, bzip2, xz or zstd. Missing directories are made. */
int tree_add_archive(struct tree *tree, const char *prefix, tar_read_fn *read, void *ctx, struct error *err);
int tree_add_extent(struct tree *tree, const char *prefix, struct extent archive, struct error *err);
/* Whether it begins as such an archive does, with an entry. */
bool extent_is_archive(struct extent content);
int node_add_attributes(const struct node *node, struct archive_entry *entry, struct error *err);
/* Where the next content goes: append to it, and give it to tree_add(). */
struct extent tree_room(const struct tree *tree);
/* Copies the node's texts. It replaces one of the same path. */
int tree_add(struct tree *tree, struct node node, struct error *err);
void tree_drop_ignored(struct tree *tree, const struct ignore *ignore);

/* Follows links, also the last, within the tree. NULL if there is no such node. */
const struct node *tree_find(const struct tree *tree, const char *path);
/* In the order of their paths. With NULL the first. */
const struct node *tree_next(struct tree *tree, const struct node *node);
#define TREE_FOREACH(node, tree) for (const struct node *node = NULL; (node = tree_next(tree, node));)
