/* Which sandbox a request for envd may reach: that of its access token, or of its URL's signature. */
#pragma once

#include "call.h"

/* As auth_admit(). */
void envd_admit(struct call *call, call_fn *next);
