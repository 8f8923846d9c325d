/* The routes that read sandboxes. */
#pragma once

#include "call.h"

call_fn serve_list, serve_get;

/* From the columns vcpu, memory_mib and disk_mib. */
json_t *resources_json(struct row row);
