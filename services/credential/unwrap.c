#include "unwrap.h"

#include "base/clock.h"
#include "credential.pb-c.h"
#include "data_keys.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "requests.h"
#include "settings/settings.h"
#include "subjects.h"

/* Whoever may have an organization's key may also have that of the built-in templates' base snapshots. */
#define OWN_OR_SHARED "$2 IN (organization_id, '" SHARED_ORGANIZATION "')"

static int unwrap(struct db *db, struct request *request, struct error *err) {
    const Berth__Unwrap *asked = request->message;
    if (!id_valid(asked->organization_id, "org_") || (*asked->key_id && !id_valid(asked->key_id, "dek_")) ||
        (asked->public_key.len && asked->public_key.len != SEAL_KEY_SIZE))
        return error_set(err, ERR_INVALID_REQUEST, "the request is malformed");
    /* A failed sandbox has no room reserved, but its node may still have its disk. */
    AUTO_ROWS PGresult *placed =
        db_query(db,
                 "SELECT FROM sandboxes WHERE node_id = $1 AND reserved AND " OWN_OR_SHARED
                 " UNION ALL SELECT FROM sandboxes WHERE node_id = $1 AND state = 'failed' AND " OWN_OR_SHARED
                 " UNION ALL SELECT FROM strays WHERE node_id = $1 AND " OWN_OR_SHARED
                 " UNION ALL SELECT FROM store_check_items WHERE node_id = $1 AND result IS NULL"
                 "   AND " OWN_OR_SHARED " UNION ALL SELECT FROM warm_pools WHERE " OWN_OR_SHARED " LIMIT 1",
                 DB_TEXT(request->sender.text), DB_TEXT(asked->organization_id));
    if (!row_exists(FIRST_ROW(placed)))
        return error_set(err, ERR_FORBIDDEN, "node %s has no sandbox of that organization",
                         request->sender.text);
    AUTO_DATA_KEY key = {0};
    AUTO_BYTES struct bytes sealed = {0};
    int r = data_key_unwrap(db, asked->organization_id, asked->key_id, &key, err);
    if (r == 0 && asked->public_key.len)
        r = seal(asked->public_key.data, key.id.text, (struct bytes){key.secret.bytes, sizeof key.secret},
                 &sealed, err);
    Berth__Unwrapped reply = BERTH__UNWRAPPED__INIT;
    reply.key_id = key.id.text;
    reply.sealed_key = pb_bytes(sealed.data, sealed.size);
    reply.lease_ms = setting_int("credential.lease_s") * SECOND_MS;
    request->reply = pb_copy(&reply.base);
    return r;
}

int unwrap_listen(struct error *err) {
    static const struct request_kind UNWRAP = {&berth__unwrap__descriptor, unwrap};
    return requests_serve(SUBJECT(SUBJECT_UNWRAP, "*"), &UNWRAP, err);
}
