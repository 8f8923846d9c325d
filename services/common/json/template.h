/* Sizes, and templates' configs, as the API has them. */
#pragma once

#include "template.pb-c.h"
#include "json/fields.h"

/* The field `resources`. What it leaves out is zero. */
Berth__Resources field_resources(const struct fields *fields);
json_t *json_resources(const Berth__Resources *resources);

/* The field `config`, checked, for the caller to free. NULL if it is absent or wrong. */
Berth__TemplateConfig *field_template_config(const struct fields *fields);
/* Takes NULL. */
json_t *json_template_config(const Berth__TemplateConfig *config);

/* The member `registries`: a list of logins. */
void field_check_registries(const struct fields *fields);
