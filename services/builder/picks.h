/* Which files the sources of a COPY, an ADD or a mount stand for. */
#pragma once

#include "stage.h"
#include "tree.h"

struct selection {
    /* Paths, which may have wildcards: in `tree`, or with `from` on that stage's disk. */
    const struct strings *sources;
    struct tree *tree;
    struct stage *from;
    /* Each keeps its path, from the "/./" in it or else from the root. */
    bool parents;
    /* Patterns of what to leave out, below a source. May be NULL. */
    const struct strings *excludes;
};

struct pick {
    const struct node *node;
    /* Below the destination. Both last as long as their tree. */
    const char *name;
    /* Counts from 1. Hard links are kept within one source. */
    size_t source;
    /* It is a source itself, and no directory. */
    bool is_file_source;
    /* A directory that is only on the way to another pick, and so changes none that exists. */
    bool is_implied;
    bool is_unpacked;
};

/* Starts out zeroed. */
struct picks {
    struct pick *items;
    size_t count, sources;
    uint64_t size;
    /* The last source. A directory is no pick: it stands for what is in it. */
    const struct node *last_source;
    /* What has been read from a stage, with the path of each source in it; and from archives. Or NULL. */
    struct tree *fetched, *unpacked;
    struct strings tops;
};
void picks_done(struct picks *picks);

/* A source without wildcards must exist. A stage gets a sandbox for this. */
int picks_select(struct picks *picks, const struct selection *selection, struct error *err);
/* Each file of the tree, as a source of its own. */
void picks_add_files(struct picks *picks, struct tree *tree);
/* Puts its content in the place of each source that is a tar archive. */
int picks_unpack(struct picks *picks, struct error *err);

/* There is one source, and it is no directory. */
bool picks_are_one_file(const struct picks *picks);
/* Of all that they hold; but of times and owners only if they are from an archive. */
int picks_hash(const struct picks *picks, struct sha256 *out, struct error *err);
