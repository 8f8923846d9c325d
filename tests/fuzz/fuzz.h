#pragma once

#include "base/base.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Takes the input's first byte as the size of the pieces in which the rest arrives. */
static inline size_t take_piece_size(const uint8_t **data, size_t *size) {
    if (*size == 0)
        return 1;
    (*size)--;
    uint8_t first = *(*data)++;
    return first < 32 ? (size_t)first + 1 : SIZE_MAX;
}
