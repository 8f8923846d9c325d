/* Each organization's request rate, as this process sees it. For any thread. */
#pragma once

#include "base/base.h"

/* Counts a request, or refuses it. A limit of zero is none. */
int rates_admit(const char *organization_id, int64_t per_second, struct error *err);
