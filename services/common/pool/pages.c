#include "pool/pages.h"

#include "base/fs.h"

static size_t word_count(const struct pages *pages) {
    return howmany(pages->count, 64);
}

struct pages pages_new(uint64_t bytes) {
    struct pages pages = {.count = howmany(bytes, PAGE_BYTES)};
    pages.words = xcalloc(word_count(&pages) + 1, sizeof *pages.words);
    return pages;
}

void pages_done(struct pages *pages) {
    free(pages->words);
    *pages = (struct pages){0};
}

bool pages_has(const struct pages *pages, size_t page) {
    return page < pages->count && pages->words[page / 64] >> page % 64 & 1;
}

void pages_add(struct pages *pages, size_t first, size_t count) {
    size_t end = first < pages->count ? first + MIN(count, pages->count - first) : 0;
    for (size_t part; first < end; first += part) {
        part = MIN(end - first, 64 - first % 64);
        pages->words[first / 64] |= UINT64_MAX >> (64 - part) << first % 64;
    }
}

size_t pages_total(const struct pages *pages) {
    size_t total = 0;
    for (size_t i = 0; i < word_count(pages); i++)
        total += __builtin_popcountll(pages->words[i]);
    return total;
}

void pages_unite(struct pages *pages, const struct pages *other) {
    assert(pages->count == other->count);
    for (size_t i = 0; i < word_count(pages); i++)
        pages->words[i] |= other->words[i];
}

void pages_intersect(struct pages *pages, const struct pages *other) {
    assert(pages->count == other->count);
    for (size_t i = 0; i < word_count(pages); i++)
        pages->words[i] &= other->words[i];
}

void pages_subtract(struct pages *pages, const struct pages *other) {
    assert(pages->count == other->count);
    for (size_t i = 0; i < word_count(pages); i++)
        pages->words[i] &= ~other->words[i];
}

/* The first page from `at` that is in the set, or with `flip` all ones that is not; `end` if none is. */
static size_t seek(const struct pages *pages, size_t at, size_t end, uint64_t flip) {
    for (; at < end; at += 64 - at % 64) {
        uint64_t rest = (pages->words[at / 64] ^ flip) >> at % 64;
        if (rest)
            return MIN(at + __builtin_ctzll(rest), end);
    }
    return end;
}

struct run pages_next(const struct pages *pages, struct run after, size_t limit) {
    size_t first = seek(pages, after.first + after.count, pages->count, 0);
    return (struct run){first,
                        seek(pages, first, first + MIN(limit, pages->count - first), UINT64_MAX) - first};
}

bool page_is_zero(const void *page) {
    static const uint8_t ZEROS[PAGE_BYTES];
    return memcmp(page, ZEROS, PAGE_BYTES) == 0;
}

int pages_read(struct pages *pages, const char *path, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read_at(fd, pages->words, howmany(pages->count, 8), 0) < 0)
        return error_errno(err, "cannot read %s", path);
    pages->words[pages->count / 64] &= (UINT64_C(1) << pages->count % 64) - 1;
    return 0;
}

int pages_write(const struct pages *pages, const char *path, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (fd < 0 || write_all(fd, pages->words, howmany(pages->count, 8)) < 0)
        return error_errno(err, "cannot write %s", path);
    return 0;
}

int pages_add_data(struct pages *pages, int fd, struct error *err) {
    for (off_t start, end = 0;
         (start = lseek(fd, end, SEEK_DATA)) >= 0 && (end = lseek(fd, start, SEEK_HOLE)) >= 0;)
        pages_add(pages, start / PAGE_BYTES, howmany(end, PAGE_BYTES) - start / PAGE_BYTES);
    return errno == ENXIO ? 0 : error_errno(err, "cannot find a file's holes");
}
