/* API keys: making, listing and revoking them. */
#pragma once

#include "call.h"

call_fn serve_create_key, serve_list_keys, serve_revoke_key;
