#include "keys.h"

#include "base/id.h"

static struct seal_key key;

void keys_load(struct db *db) {
    uint8_t secret[SEAL_KEY_SIZE];
    random_fill(secret, sizeof secret);
    key = seal_key_from(secret);
    db_exec(db, "INSERT INTO scheduler_key (private_key, public_key) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            DB_BYTES(key.private_key, SEAL_KEY_SIZE), DB_BYTES(key.public_key, SEAL_KEY_SIZE));
    AUTO_ROWS PGresult *rows = db_query(db, "SELECT private_key FROM scheduler_key");
    if (!row_copy_bytes(FIRST_ROW(rows), "private_key", secret, sizeof secret))
        db_fail(db, &(struct error){-EBADMSG, "the scheduler's key is damaged"});
    key = seal_key_from(secret);
    explicit_bzero(secret, sizeof secret);
}

const struct seal_key *scheduler_key(void) {
    return &key;
}
