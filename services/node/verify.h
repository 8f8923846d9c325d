/* Passes the items of a check of the store to berth-volume, one at a time, and reports what it finds. */
#pragma once

#include "node.pb-c.h"

/* A repeat of the item in progress is ignored, and another item takes its place. */
void verify_assign(Berth__Verify *request);
