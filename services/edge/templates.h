/* Templates, their releases and tags, and warm pools. */
#pragma once

#include "call.h"

call_fn serve_list_templates, serve_get_template, serve_put_template, serve_delete_template,
    serve_prune_builds;
call_fn serve_list_pools, serve_set_pool;
