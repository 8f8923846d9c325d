/* The stack's private nats-server, on loopback, and its services' credentials. */
#pragma once

#include "launch.h"

/* The caller frees *path. */
int nats_find(char **path, struct error *err);

/* Picks a port if the stack's is taken, writes the configuration, and fills in how to run the server. */
int nats_prepare(struct stack *stack, struct launch *server, struct error *err);
/* Only writes the configuration. */
int nats_configure(const struct stack *stack, struct error *err);
bool nats_is_ready(const struct stack *stack, pid_t pid);
#define NATS_URL(stack) PATH("nats://127.0.0.1:%jd", (intmax_t)(stack)->nats_port)

/* Writes the service's credentials, and adds bus.url and bus.creds. */
int nats_grant(struct launch *launch, const char *service, bool is_on_node, struct error *err);
/* Writes credentials for clients of the default organization, which only `reader` can read. */
int nats_grant_client(const struct stack *stack, uid_t reader, struct path *file, struct error *err);
