/* Sets of a file's 4 KiB pages. In memory and in a file: a bit for each, the lowest first. */
#pragma once

#include "base/base.h"

#define PAGE_BYTES (4 * KIB)

struct pages {
    uint64_t *words;
    /* How many it has room for. Later ones are never in it. */
    size_t count;
};
#define AUTO_PAGES AUTO(pages_done)

/* An empty set for a file of that many bytes. */
struct pages pages_new(uint64_t bytes);
void pages_done(struct pages *pages);

bool pages_has(const struct pages *pages, size_t page);
void pages_add(struct pages *pages, size_t first, size_t count);
size_t pages_total(const struct pages *pages);

/* Each changes the first set. Both are of one size. */
void pages_unite(struct pages *pages, const struct pages *other);
void pages_intersect(struct pages *pages, const struct pages *other);
void pages_subtract(struct pages *pages, const struct pages *other);

struct run {
    size_t first, count;
};
/* The next run of at most `limit` pages after this one. Its count is 0 at the end. */
struct run pages_next(const struct pages *pages, struct run after, size_t limit);
#define RUN_FOREACH(r, pages, limit) for (struct run r = {0}; (r = pages_next(pages, r, limit)).count;)

bool page_is_zero(const void *page);

/* The rest block. A file that is too short leaves the other pages out. */
int pages_read(struct pages *pages, const char *path, struct error *err);
int pages_write(const struct pages *pages, const char *path, struct error *err);
/* Adds those that are not in a hole of the file. */
int pages_add_data(struct pages *pages, int fd, struct error *err);
