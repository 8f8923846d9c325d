/* /v1/encryption-key: the key that an organization's data keys are wrapped under. */
#pragma once

#include "call.h"

call_fn serve_get_encryption_key, serve_set_encryption_key, serve_delete_encryption_key,
    serve_rotate_encryption_key;
