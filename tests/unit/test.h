/* cmocka, and a seeded generator for property tests. Set TEST_SEED to explore other cases. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "base/text.h"

#include <cmocka.h>

#define assert_mentions(text, part) assert_string_equal(strstr(text, part) ? (part) : (text), part)

/* splitmix64. */
static inline uint64_t draw(void) {
    static uint64_t state;
    if (!state)
        state = strtoull(getenv("TEST_SEED") ?: "1", NULL, 10);
    uint64_t mixed = state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static inline size_t draw_below(size_t limit) {
    return draw() % limit;
}

static inline void draw_bytes(void *out, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)out)[i] = draw();
}
