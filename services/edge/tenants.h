/* Organizations, with their quotas, and projects. */
#pragma once

#include "call.h"
#include "json/fields.h"

call_fn serve_create_organization, serve_list_organizations, serve_get_organization,
    serve_update_organization;
call_fn serve_create_project, serve_list_projects;

/* An organization's or a project's id in a body; "" if the body leaves it out. */
const char *field_owner_id(const struct fields *fields, const char *key);

/* On a worker. NULL or empty is the caller's own; any other exists only for an operator. */
int organization_find(struct db *db, const struct call *call, const char *id, struct id *out,
                      struct error *err);
