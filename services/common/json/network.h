/* Network policies as users and operators write them. */
#pragma once

#include "base/text.h"
#include "network/rules.h"
#include "json/fields.h"

#define NETWORK_POLICY_FIELDS "version egress tls_interception_exemptions"

/* In normal form and checked, for the caller to free. NULL if the object is absent or wrong. */
Berth__NetworkPolicy *field_network_policy(const struct fields *fields);
json_t *network_policy_json(const Berth__NetworkPolicy *policy);

/* A list of strings, each changed to upper case, or to a name's normal form. Too many are refused. */
void field_methods(const struct fields *fields, const char *key, struct strings *out);
void field_name_patterns(const struct fields *fields, const char *key, struct strings *out);

/* Reads `gateway.policy_file`. Blocks; only at start. */
int operator_policy_load(struct error *err);
/* With the operator's limits; and with the operator's default in the place of NULL. */
struct rulebook rulebook_for(const Berth__NetworkPolicy *policy);

/* One line for people. That of a refusal by default names the rule to add. The caller frees it. */
char *verdict_explain(struct rulebook book, struct question question, struct verdict verdict);
