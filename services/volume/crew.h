/* Shares one transfer's items among threads, the caller's among them. */
#pragma once

#include "base/base.h"

/* Room that each thread has to itself. */
#define SCRATCH_SIZE (6 * MIB)

typedef int item_fn(void *ctx, size_t index, uint8_t *scratch, struct error *err);

/* Before any thread starts. Without this, the caller works alone. */
void crew_hire(size_t transfers_at_once);
/* Items are begun in order. The first failure stops the rest, and is the result. */
int crew_run(size_t count, item_fn *fn, void *ctx, struct error *err);
