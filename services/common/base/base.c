#include "base/base.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void close_at(int *fd) {
    int saved = errno;
    if (*fd >= 0)
        (void)close(*fd);
    *fd = -1;
    errno = saved;
}

void *checked(void *allocation) {
    if (!allocation) {
        (void)fputs("out of memory\n", stderr);
        abort();
    }
    return allocation;
}

void *xcalloc(size_t count, size_t size) {
    return checked(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xrealloc(void *old, size_t count, size_t size) {
    return checked(reallocarray(old, MAX(count, 1), MAX(size, 1)));
}

char *xstrdup(const char *text) {
    return checked(strdup(text));
}

void *xmemdup(const void *data, size_t size) {
    char *copy = checked(malloc(size + 1));
    if (size)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

char *xasprintf(const char *format, ...) {
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return checked(length < 0 ? NULL : text);
}

void allocator_tune(void) {
    /* Or the heap would shrink and grow again, page fault by page fault, with every window of a stream. */
    (void)mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    (void)mallopt(M_MMAP_THRESHOLD, MIB);
    (void)mallopt(M_ARENA_MAX, 2);
}

void free_wiping(void *block) {
    size_t size = malloc_usable_size(block);
    if (block && size < 32 * KIB)
        explicit_bzero(block, size);
    free(block);
}

void bytes_done(struct bytes *bytes) {
    free(bytes->data);
    *bytes = (struct bytes){0};
}

/* Builds the text aside, because the arguments and `cause` may point into `err`. */
PRINTF(4, 0)
static int describe(struct error *err, int code, const char *cause, const char *format, va_list args) {
    struct error next = {.code = code};
    int used = vsnprintf(next.message, sizeof next.message, format, args);
    if (cause && used >= 0 && (size_t)used < sizeof next.message)
        (void)snprintf(next.message + used, sizeof next.message - used, ": %s", cause);
    *err = next;
    return code;
}

int error_set(struct error *err, int code, const char *format, ...) {
    assert(code < 0);
    va_list args;
    va_start(args, format);
    describe(err, code, NULL, format, args);
    va_end(args);
    return code;
}

int error_errno(struct error *err, const char *format, ...) {
    int number = errno > 0 ? errno : EIO;
    va_list args;
    va_start(args, format);
    describe(err, -number, strerror(number), format, args);
    va_end(args);
    return -number;
}

int error_wrap(struct error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    describe(err, err->code, err->message, format, args);
    va_end(args);
    return err->code;
}
