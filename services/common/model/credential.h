/* What a credential may be, and which requests it is for. Pure. */
#pragma once

#include "credential.pb-c.h"
#include "network/host.h"

#define CREDENTIAL_ID_PREFIX "cred_"
#define PLACEHOLDER_PREFIX "berth-placeholder-"
#define VALUE_MARK "{value}"
#define LEVEL(name) BERTH__LEVEL__LEVEL_##name
#define PLACE(name) BERTH__INJECTION__PLACE_##name

enum {
    SANDBOX_CREDENTIALS_MAX = 32,
    /* Of an organization, apart from those of single sandboxes. */
    CREDENTIALS_MAX = 10000,
    CREDENTIAL_VALUE_MAX = 8192,
    /* Packed. */
    USAGE_BYTES_MAX = 2048,
};

bool credential_name_valid(const char *name);
int credential_names_check(char *const *names, size_t count, struct error *err);
/* `usage` may be NULL. */
int usage_check(const Berth__Usage *usage, struct error *err);
int credential_value_check(struct bytes value, struct error *err);

bool usage_lists_host(const Berth__Usage *usage, const struct host *host);
/* No method that has a server repeat the request is covered. */
bool usage_covers(const Berth__Usage *usage, const struct host *host, const char *method, const char *path);
