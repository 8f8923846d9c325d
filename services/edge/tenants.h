/* Organizations, with their quotas, and projects. */
#pragma once

#include "call.h"

call_fn serve_create_organization, serve_list_organizations, serve_get_organization,
    serve_update_organization;
call_fn serve_create_project, serve_list_projects;

/* On a worker. NULL or empty is the caller's own; any other exists only for an operator. */
int organization_find(struct db *db, const struct call *call, const char *id, struct id *out,
                      struct error *err);
