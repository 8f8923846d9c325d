/*
 * The output of commands, by byte offset, with stdout and stderr in the order that they were read.
 *
 * A journal is a list of blocks. The last is in memory; the others are in slots at the end of the
 * disk, past the file system, where the workload's files cannot take their room. A journal keeps
 * JOURNAL_KEEP bytes; when the slots run out, the journal that has the most gives up its oldest.
 */
#pragma once

#include "base/base.h"

#define JOURNAL_KEEP (64 * MIB)
#define JOURNAL_BLOCK (64 * KIB)

struct journal {
    /* Offsets: `start` is the oldest byte kept. */
    uint64_t start, end;
    struct journal_block *blocks;
    size_t slots;
    struct journal *prev, *next;
};

/* The slots are GUEST_JOURNAL_MIB of that file, from `offset`. */
int journals_start(const char *path, uint64_t offset, struct error *err);

void journal_init(struct journal *journal);
void journal_done(struct journal *journal);

void journal_append(struct journal *journal, bool is_stderr, const void *data, size_t size);
/* Nothing more will be appended. */
void journal_seal(struct journal *journal);
/* Drops whole blocks for as long as `keep` bytes remain. */
void journal_trim(struct journal *journal, uint64_t keep);

/* Bytes of one stream. They last until the next call of any function here. */
struct journal_run {
    const uint8_t *data;
    size_t size;
    bool is_stderr;
};
/* `offset` is from `start` and before `end`. A run with no data stands for `size` bytes that are lost. */
struct journal_run journal_read(struct journal *journal, uint64_t offset);
