/*
 * Takes commands from the bus. Organizations take turns, so that one's burst delays another by a few commands
 * only. Each is answered once its operation is committed, or it is refused.
 */
#pragma once

#include "base/base.h"

int intake_listen(struct error *err);
