/* What a sandbox may be asked to be. The same rules hold over HTTP and on the bus. */
#pragma once

#include "base/pb.h"
#include "bus.pb-c.h"

#define GUEST_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define SNAPSHOT_ID_PREFIX "snap_"
/* Its admins are the installation's operators. */
#define DEFAULT_ORGANIZATION "org_default"
/* Whose data key encrypts the base snapshots of built-in templates. */
#define SHARED_ORGANIZATION "org_shared"

enum {
    VCPU_DEFAULT = 1,
    VCPU_MAX = 32,
    MEMORY_MIB_MIN = 128,
    MEMORY_MIB_DEFAULT = 512,
    MEMORY_MIB_MAX = 256 * 1024,
    DISK_MIB_DEFAULT = 4096,
    DISK_MIB_MAX = 1024 * 1024,
    SANDBOX_NAME_MAX = 128,
    METADATA_COUNT_MAX = 64,
    METADATA_KEY_MAX = 128,
    METADATA_VALUE_MAX = 4096,
    E2B_JSON_MAX = 64 * 1024,
    /* Of that JSON; services/edge/e2b/settings.h has its fields. */
    E2B_SETTINGS_FORMAT = 1,
    LABEL_MAX = 256,
    CHILDREN_MAX = 100,
    ENV_COUNT_MAX = 1024,
    ENV_BYTES_MAX = 96 * 1024,
    ARGV_COUNT_MAX = 8192,
    ARGV_BYTES_MAX = 120 * 1024,
    EXEC_INPUT_MAX = 128 * 1024,
    EXEC_OUTPUT_DEFAULT = 64 * 1024,
    EXEC_OUTPUT_MAX = 256 * 1024,
    QUEUE_TIMEOUT_MS_MAX = 24 * 3600 * 1000,
};

#define KIND(name) BERTH__KIND__KIND_##name
#define ORIGIN(name) BERTH__ORIGIN__ORIGIN_##name
#define KIND_NAME(kind) (pb_enum_name(&berth__kind__descriptor, kind).text)
#define ORIGIN_NAME(origin) (pb_enum_name(&berth__origin__descriptor, origin).text)

/* "sha256:" and 64 hex digits. */
#define DIGEST_PREFIX "sha256:"
bool digest_valid(const char *text);
bool node_id_valid(const char *text);
int node_id_check(const char *setting, struct error *err);
int api_key_check(const char *key, struct error *err);

/* `asked` may be NULL. */
Berth__Resources resources_with_defaults(const Berth__Resources *asked);
Berth__Resources resources_over(const Berth__Resources *old, const Berth__Resources *asked);
bool resources_equal(const Berth__Resources *a, const Berth__Resources *b);

int resources_check(const Berth__Resources *resources, struct error *err);
int environment_check(const Berth__Environment *env, struct error *err);
/* All but what needs the record, and sealed environments. */
int command_check(const Berth__Command *command, struct error *err);

struct sha256;
/* Borrows both. */
Berth__Stored stored_as(const char *id, const struct sha256 *hash);

/* A host name made from a sandbox's id. */
struct hostname {
    char text[64];
};
struct hostname hostname_of(const char *sandbox_id);
