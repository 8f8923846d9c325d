#include "keys.h"

#include <openssl/crypto.h>

#include "base/id.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "service/voucher.h"

static struct seal_key key;
static struct sha256 voucher_key;

void keys_load(struct db *db) {
    uint8_t secret[SEAL_KEY_SIZE];
    random_fill(secret, sizeof secret);
    key = seal_key_from(secret);
    db_exec(db, "INSERT INTO scheduler_key (private_key, public_key) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            DB_BYTES(key.private_key, SEAL_KEY_SIZE), DB_BYTES(key.public_key, SEAL_KEY_SIZE));
    AUTO_ROWS PGresult *rows = db_query(db, "SELECT private_key, voucher_key FROM scheduler_key");
    if (!row_copy_bytes(FIRST_ROW(rows), "private_key", secret, sizeof secret) ||
        !row_copy_bytes(FIRST_ROW(rows), "voucher_key", &voucher_key, sizeof voucher_key))
        db_fail(db, &(struct error){-EBADMSG, "the scheduler's key is damaged"});
    key = seal_key_from(secret);
    explicit_bzero(secret, sizeof secret);
}

const struct seal_key *scheduler_key(void) {
    return &key;
}

bool command_is_vouched(const Berth__Command *command) {
    struct sha256 expected = voucher_for(&voucher_key, command);
    return command->voucher.len == sizeof expected &&
           CRYPTO_memcmp(command->voucher.data, &expected, sizeof expected) == 0;
}

int env_open(const char *context, ProtobufCBinaryData sealed, Berth__Environment **out, struct error *err) {
    AUTO(bytes_wipe) struct bytes plain = {0};
    if (sealed.len && unseal(scheduler_key(), context, sealed.data, sealed.len, &plain, err) < 0)
        return error_wrap(err, "sealed_env");
    /* Its size is checked apart, since fields that the schema lacks would be passed on too. */
    *out = plain.size <= (size_t)ENV_BYTES_MAX * 3 / 2
               ? pb_unpack(&berth__environment__descriptor, plain.data, plain.size)
               : NULL;
    return *out ? environment_check(*out, err)
                : error_set(err, ERR_INVALID_REQUEST, "sealed_env holds no Environment");
}

struct bytes env_seal_for_node(struct db *db, const char *node_id, const char *sandbox_id,
                               struct bytes plain) {
    AUTO_ROWS PGresult *rows = db_query(db, "SELECT public_key FROM nodes WHERE id = $1", DB_TEXT(node_id));
    uint8_t node_key[SEAL_KEY_SIZE];
    struct bytes sealed = {0};
    struct error err = {-EIO, "the node has no public key"};
    if (!row_copy_bytes(FIRST_ROW(rows), "public_key", node_key, sizeof node_key) ||
        seal(node_key, sandbox_id, plain, &sealed, &err) < 0)
        db_fail(db, &err);
    return sealed;
}
