#pragma once

#include "call.h"

/* GET /v1/audit: the caller's project's records, and its organization's. */
call_fn serve_audit;
