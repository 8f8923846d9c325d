#include "journal.h"

#include <utlist.h>

#include "base/fs.h"
#include "channel/message.h"

#define SLOT_COUNT (GUEST_JOURNAL_MIB * MIB / JOURNAL_BLOCK)
/* An ended command's last block stays in memory if it is this small, so most never touch the disk. */
#define SMALL_BLOCK (2 * KIB)
#define PAGE (4 * KIB)

/* A block is a series of runs, each of this header and its bytes. */
struct run_header {
    uint16_t size;
    uint8_t is_stderr;
} __attribute__((packed));

struct journal_block {
    uint64_t start, end;
    size_t used, last_run;
    /* NULL once it is in a slot, or lost. */
    uint8_t *data;
    int slot;
    struct journal_block *prev, *next;
};

static struct {
    int fd;
    uint64_t offset;
    struct journal *journals;
    uint16_t free_slots[SLOT_COUNT];
    size_t free_count;
    /* The block that was last read from its slot, or written to it. */
    const struct journal_block *cached;
    uint8_t *cache;
} disk;

int journals_start(const char *path, uint64_t offset, struct error *err) {
    if ((disk.fd = open(path, O_RDWR | O_CLOEXEC)) < 0)
        return error_errno(err, "cannot open %s", path);
    disk.offset = offset;
    disk.cache = disk.cache ?: xcalloc(JOURNAL_BLOCK, 1);
    for (disk.free_count = 0; disk.free_count < SLOT_COUNT; disk.free_count++)
        disk.free_slots[disk.free_count] = SLOT_COUNT - 1 - disk.free_count;
    return 0;
}

void journal_init(struct journal *journal) {
    *journal = (struct journal){0};
    DL_APPEND(disk.journals, journal);
}

static void drop_oldest(struct journal *journal) {
    struct journal_block *block = journal->blocks;
    DL_DELETE(journal->blocks, block);
    journal->start = block->end;
    if (block->slot >= 0) {
        disk.free_slots[disk.free_count++] = block->slot;
        journal->slots--;
    }
    if (disk.cached == block)
        disk.cached = NULL;
    free(block->data);
    free(block);
}

void journal_done(struct journal *journal) {
    while (journal->blocks)
        drop_oldest(journal);
    DL_DELETE(disk.journals, journal);
}

void journal_trim(struct journal *journal, uint64_t keep) {
    while (journal->blocks && journal->end - journal->blocks->end >= keep)
        drop_oldest(journal);
}

static off_t slot_position(int slot) {
    return (off_t)(disk.offset + slot * JOURNAL_BLOCK);
}

static void spill(struct journal *journal, struct journal_block *block) {
    while (disk.free_count == 0) {
        struct journal *largest = journal, *other;
        DL_FOREACH (disk.journals, other)
            largest = other->slots > largest->slots ? other : largest;
        drop_oldest(largest);
    }
    int slot = disk.free_slots[disk.free_count - 1];
    /* Whole pages, or the kernel would first read the rest from the disk. */
    size_t size = roundup(block->used, PAGE);
    memset(block->data + block->used, 0, size - block->used);
    if (pwrite(disk.fd, block->data, size, slot_position(slot)) == (ssize_t)size) {
        block->slot = slot;
        disk.free_count--;
        journal->slots++;
    }
    free(disk.cache);
    disk.cache = TAKE(block->data);
    disk.cached = block;
}

static struct journal_block *block_with_room(struct journal *journal) {
    struct journal_block *last = journal->blocks ? journal->blocks->prev : NULL;
    if (journal->blocks && last->used + sizeof(struct run_header) < JOURNAL_BLOCK)
        return last;
    struct journal_block *next = NEW(struct journal_block);
    *next = (struct journal_block){
        .start = journal->end, .end = journal->end, .slot = -1, .data = checked(malloc(JOURNAL_BLOCK))};
    DL_APPEND(journal->blocks, next);
    if (last)
        spill(journal, last);
    journal_trim(journal, JOURNAL_KEEP);
    return next;
}

void journal_append(struct journal *journal, bool is_stderr, const void *data, size_t size) {
    while (size > 0) {
        struct journal_block *block = block_with_room(journal);
        struct run_header *run = (struct run_header *)(block->data + block->last_run);
        if (block->used == 0 || run->is_stderr != is_stderr) {
            block->last_run = block->used;
            run = (struct run_header *)(block->data + block->used);
            *run = (struct run_header){.is_stderr = is_stderr};
            block->used += sizeof *run;
        }
        size_t part = MIN(size, JOURNAL_BLOCK - block->used);
        memcpy(block->data + block->used, data, part);
        run->size += part;
        block->used += part;
        block->end = journal->end += part;
        data = (const uint8_t *)data + part;
        size -= part;
    }
}

void journal_seal(struct journal *journal) {
    struct journal_block *last = journal->blocks ? journal->blocks->prev : NULL;
    if (last && last->used > SMALL_BLOCK)
        spill(journal, last);
    else if (last)
        last->data = xrealloc(last->data, last->used, 1);
}

static const uint8_t *load(const struct journal_block *block) {
    if (block->data)
        return block->data;
    if (disk.cached != block) {
        bool whole = block->slot >= 0 && pread(disk.fd, disk.cache, block->used,
                                               slot_position(block->slot)) == (ssize_t)block->used;
        disk.cached = whole ? block : NULL;
    }
    return disk.cached ? disk.cache : NULL;
}

struct journal_run journal_read(struct journal *journal, uint64_t offset) {
    assert(offset >= journal->start && offset < journal->end);
    /* From the end, where most readers are. */
    const struct journal_block *block = journal->blocks->prev;
    while (block->start > offset)
        block = block->prev;

    const uint8_t *data = load(block);
    uint64_t skip = offset - block->start;
    /* Root in the guest can write to the slots, so what comes back is checked. */
    for (size_t at = 0; data && at + sizeof(struct run_header) <= block->used;) {
        const struct run_header *run = (const struct run_header *)(data + at);
        at += sizeof *run;
        if (run->size > block->used - at)
            break;
        if (skip < run->size)
            return (struct journal_run){data + at + skip, MIN(run->size - skip, block->end - offset),
                                        run->is_stderr};
        skip -= run->size;
        at += run->size;
    }
    return (struct journal_run){.size = block->end - offset};
}
