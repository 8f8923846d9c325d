/*
 * Files that a build reads: its context, an image's archive, or what it copies from a stage. Their contents
 * lie end to end in one spool file, so no name of theirs ever reaches the host's file system.
 */
#pragma once

#include "spool.h"
#include "tar/tar.h"

struct node {
    /* As path_clean() gives it. The root is "". */
    char *path;
    /* With the type. */
    mode_t mode;
    uint32_t uid, gid;
    int64_t modified_at;
    /* Of a symbolic link; NULL otherwise. */
    char *target;
    struct extent content;
};

/* NULL on failure. */
struct tree *tree_new(struct error *err);
void tree_free(struct tree *tree);
DEFINE_CLEANUP(struct tree, tree_free)

/* Below `prefix`. Missing directories are made, and a hard link becomes a second node with that content. */
int tree_add_archive(struct tree *tree, const char *prefix, tar_read_fn *read, void *ctx, struct error *err);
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
