/* What every file uses: scoped cleanup, allocation that cannot fail, and the error convention. */
#pragma once

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_FREE AUTO(free_at)
#define AUTO_CLOSE AUTO(close_at)
#define AUTO_BYTES AUTO(bytes_done)

/* Defines `destructor`_at, for use with AUTO(). */
#define DEFINE_CLEANUP(type, destructor)                                                                     \
    __attribute__((unused)) static inline void destructor##_at(type **at) {                                  \
        if (*at)                                                                                             \
            (void)destructor(*at);                                                                           \
    }

/* Moves a value out of a variable, which then no longer releases it. */
#define TAKE_AS(variable, empty)                                                                             \
    ({                                                                                                       \
        __typeof__(variable) taken = (variable);                                                             \
        (variable) = (empty);                                                                                \
        taken;                                                                                               \
    })
#define TAKE(pointer) TAKE_AS(pointer, NULL)
#define TAKE_FD(fd) TAKE_AS(fd, -1)

static inline void free_at(void *at) {
    free(*(void **)at);
}

/* Closes *fd if it is open, leaves -1 there and keeps errno. */
void close_at(int *fd);

/* These end the process when memory runs out. Sizes that come from outside are bounded first. */
void *checked(void *allocation);
void *xcalloc(size_t count, size_t size);
void *xrealloc(void *old, size_t count, size_t size);
char *xstrdup(const char *text);
/* A copy with a NUL after its last byte. */
void *xmemdup(const void *data, size_t size);
char *xasprintf(const char *format, ...) PRINTF(1, 2);
#define NEW(type) ((type *)xcalloc(1, sizeof(type)))

/* For a program that carries streams; at start. */
void allocator_tune(void);

/* free(), for a library whose blocks may hold a secret. Those of bulk data, 32 KiB and up, are not cleared.
 */
void free_wiping(void *block);

/* An owned run of bytes. */
struct bytes {
    uint8_t *data;
    size_t size;
};
void bytes_done(struct bytes *bytes);

/*
 * A function that can fail returns a negative errno and describes the failure in its `err`
 * argument. Callers add context with error_wrap(); whoever decides what to do logs it, once.
 * All three return the code.
 */
struct error {
    int code;
    char message[512];
};
int error_set(struct error *err, int code, const char *format, ...) PRINTF(3, 4);
/* The code is errno, whose text is appended. */
int error_errno(struct error *err, const char *format, ...) PRINTF(2, 3);
int error_wrap(struct error *err, const char *format, ...) PRINTF(2, 3);
