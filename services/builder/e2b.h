/* The recipe of E2B's Template.build, which is the order's `e2b`. */
#pragma once

#include "stage.h"

/* Before the build is accepted. */
int e2b_check(struct error *err);
/* `stage` is zeroed. */
int e2b_build(struct stage *stage, struct error *err);
/* Once its disk is sealed. */
void e2b_finish(struct stage *stage);
