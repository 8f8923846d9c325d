/* Which files a COPY's sources stand for. */
#pragma once

#include "stage.h"
#include "tree.h"

struct pick {
    const struct node *node;
    /* Below the destination. Both last as long as their tree. */
    const char *name;
};

/* Starts out zeroed. The caller frees `items`. */
struct picks {
    struct pick *items;
    size_t count, sources;
    uint64_t size;
    /* There is one source, and it is no directory. */
    bool one_file;
};

/* A directory stands for what is in it. A source without wildcards must exist. */
int picks_select(struct picks *picks, struct tree *tree, const struct strings *sources, struct error *err);
/* The same from a stage's disk, by way of the empty tree `into`. */
int picks_fetch(struct picks *picks, struct stage *from, const struct strings *sources, struct tree *into,
                struct error *err);
/* Each file of the tree, as a source of its own. */
void picks_add_files(struct picks *picks, struct tree *tree);

/* Of names, modes and contents, but not times and owners. */
int picks_hash(const struct picks *picks, struct sha256 *out, struct error *err);
