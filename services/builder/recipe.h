/* Carries a Dockerfile out. */
#pragma once

#include "dockerfile.h"
#include "stage.h"

/* The order's Dockerfile, with .dockerignore applied to its context. */
int recipe_read(struct dockerfile *out, struct error *err);
/* Builds the order's target, or the last stage, and only the stages that it needs. `out` is zeroed. */
int recipe_build(const struct dockerfile *dockerfile, struct stage *out, struct error *err);
