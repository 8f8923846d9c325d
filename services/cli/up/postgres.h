/* The stack's private PostgreSQL. It runs as Debian's `postgres` user, and listens only on a socket in run/.
 */
#pragma once

#include "launch.h"

/* The folder of its programs: of the version that made the stack's data, or else the newest. */
int postgres_find(const struct stack *stack, struct path *bin, struct error *err);

/* After a supervisor was killed, its server may still be stopping. Waits a while for that. */
void postgres_await_exit(const struct stack *stack);

/* Makes the cluster if there is none, and fills in how to run the server. */
int postgres_prepare(const struct stack *stack, struct launch *server, struct error *err);
bool postgres_is_ready(const struct stack *stack, pid_t pid);
/* With the server ready: the roles, the database and its migrations. */
int postgres_set_up(const struct stack *stack, struct error *err);

/* Adds database.url for the role berth_<service>. */
void postgres_grant(struct launch *launch, const char *service);
