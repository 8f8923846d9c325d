/* RUN. */
#pragma once

#include "steps.h"

/* `sources` has a stage for each mount with a `from`. */
int run_step(struct scene *scene, const struct instruction *instruction, struct stage *const *sources,
             struct error *err);
