/* GET /v1/sessions/{id}/attach: a command's events over a WebSocket, which also steers it. */
#pragma once

#include "call.h"

call_fn serve_attach;
