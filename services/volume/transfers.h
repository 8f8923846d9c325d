/*
 * The work that the bus asks for. A request is repeated for as long as it is wanted: repeats join the
 * transfer that is under way, or get its result for a while afterwards, and one that nobody asks
 * for any more is given up.
 */
#pragma once

#include "base/base.h"

int transfers_listen(struct error *err);
