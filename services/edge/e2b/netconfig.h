/* The `network` of an E2B create or update, as a policy, settings and credentials. */
#pragma once

#include "script.h"

#define EGRESS_FIELDS "allowOut denyOut rules dnsServers egressProxy"

/* Starts out zeroed. */
struct netconfig {
    json_t *policy, *settings;
    /* Each as the native API makes one, but for its scope; and their names. */
    json_t *credentials, *names;
};
void netconfig_done(struct netconfig *config);

/* Reads EGRESS_FIELDS of `network`, and `allow_internet_access` of `outer`. `settings` is set already. */
void netconfig_read(struct netconfig *config, const struct call *call, const struct fields *outer,
                    const struct fields *network);
int netconfig_add_credentials(struct script *script, const struct netconfig *config, const char *sandbox_id,
                              struct error *err);

/* By e2b.default_egress. */
json_t *default_policy(void);
