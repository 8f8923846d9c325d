/* What a stack needs of its host. `berth doctor` shows all of it, and `berth up` stops at the first lack. */
#pragma once

#include "stack.h"

int check_root(struct error *err);
int checks_require(const struct stack *stack, struct error *err);
