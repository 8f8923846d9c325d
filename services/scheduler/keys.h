/* The key that environments are sealed to. All schedulers share it, through the database. */
#pragma once

#include "bus.pb-c.h"
#include "crypto/crypto.h"
#include "db/db.h"

/* Makes it if there is none. It must have succeeded before anything else runs. */
void keys_load(struct db *db);
const struct seal_key *scheduler_key(void);

/* Whether the command comes from an edge. */
bool command_is_vouched(const Berth__Command *command);

/* Opens and checks an environment that is sealed to the scheduler; none is an empty one. The caller frees
 * *out. */
int env_open(const char *context, ProtobufCBinaryData sealed, Berth__Environment **out, struct error *err);
/* Seals a packed one for that sandbox on that node. The caller frees the result. */
struct bytes env_seal_for_node(struct db *db, const char *node_id, const char *sandbox_id,
                               struct bytes plain);
