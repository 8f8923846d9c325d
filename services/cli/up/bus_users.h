/* Who may do what on the bus. Every key is derived from the secret of a stack or a cluster. */
#pragma once

#include "stack.h"

struct bus_user {
    /* A service's name, or an organization's id. */
    const char *kind;
    /* The node that the service is on, or the organization's team; NULL for the control plane. */
    const char *name;
};

extern const char *const NODE_SERVICES[3], *const CONTROL_SERVICES[3];

/* A .creds file's text, for the caller to free. An `expires_at` of 0 is never. */
char *bus_user_creds(const struct stack *stack, struct bus_user user, int64_t expires_at);
/* Records that its credentials so far are void. Servers learn of it through their configuration. */
int bus_user_revoke(const struct stack *stack, struct bus_user user, struct error *err);

/* The part of a nats-server's configuration that makes it take those credentials. The caller frees *out. */
int bus_authorization(const struct stack *stack, char **out, struct error *err);
