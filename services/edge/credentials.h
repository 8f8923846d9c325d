/* /v1/credentials. No answer has a value. */
#pragma once

#include "call.h"

call_fn serve_create_credential, serve_list_credentials, serve_get_credential, serve_update_credential,
    serve_delete_credential;
