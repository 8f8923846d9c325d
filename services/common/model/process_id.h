/* The id by which the API knows a process: its sandbox's, the guest's own for it, and the sandbox's epoch. */
#pragma once

#include "base/id.h"

#define GUEST_ID_CHARS 12

struct id process_id_make(const char *sandbox_id, const char *guest_id, uint64_t epoch);
