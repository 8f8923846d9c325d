#include "admit.h"

#include <openssl/crypto.h>

#include "auth.h"
#include "base/clock.h"
#include "routes.h"
#include "tokens.h"

/*
 * A signed URL does not name its sandbox, so each one's token is tried. Anyone can ask for that, so it gets
 * only one of the database's workers.
 */
enum {
    SEARCHED_MAX = 100000,
    RETRY_MS = 10,
    PATIENCE_MS = 10000
};
static bool searching;

struct search {
    call_fn *next;
    int64_t patient_until;
    bool has_turn;
};

static bool is_signed_for(const struct call *call, const char *sandbox_id) {
    const struct query *query = &call->query;
    const char *expiry = query_get(query, "signature_expiration"), *given = query_get(query, "signature");
    AUTO_FREE char *text =
        xasprintf("%s:%s:%s:%s%s%s", query_get(query, "path") ?: "",
                  streq(call->http->method, "GET") ? "read" : "write", query_get(query, "username") ?: "",
                  sandbox_token(sandbox_id, GRANT_ACCESS).text, expiry ? ":" : "", expiry ?: "");
    char expected[BASE64_SIZE(sizeof(struct sha256)) + 4] = "v1_";
    base64_encode_to(sha256(text, strlen(text)).bytes, sizeof(struct sha256), expected + strlen(expected));
    size_t length = strcspn(expected, "=");
    return strlen(given) == length && CRYPTO_memcmp(given, expected, length) == 0;
}

static int find_signer(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows =
        db_query(db, "SELECT id FROM sandboxes WHERE state <> 'deleted' ORDER BY position DESC LIMIT $1",
                 DB_INT(SEARCHED_MAX));
    ROW_FOREACH (row, rows) {
        if (!is_signed_for(call, row_text(row, "id")))
            continue;
        call->sandbox_id = id_from(row_text(row, "id"));
        return auth_take_sandbox(db, call, err);
    }
    return error_set(err, ERR_UNAUTHORIZED, "the signature is not valid for any sandbox that exists");
}

static void search_done(void *search) {
    searching &= !((struct search *)search)->has_turn;
}

static void on_found(struct call *call) {
    call_fn *next = ((struct search *)call->state)->next;
    call_drop_state(call);
    next(call);
}

static void take_turn(void *arg) {
    struct call *call = arg;
    struct search *search = call->state;
    if ((search->has_turn = !TAKE_AS(searching, true)))
        call_db(call, find_signer, on_found);
    else if (clock_monotonic_ms() < search->patient_until && !http_client_gone(call->http))
        watch_after(&call->timer, RETRY_MS, take_turn, call);
    else
        call_failf(call, ERR_RATE_LIMITED, "too many signed URLs are being checked at once");
}

static void admit_signed(struct call *call, call_fn *next) {
    const char *expiry = query_get(&call->query, "signature_expiration");
    int64_t expiry_s = INT64_MAX;
    if (expiry && !text_to_int(expiry, 0, INT64_MAX, &expiry_s)) {
        call_failf(call, ERR_INVALID_REQUEST, "signature_expiration must be a time in seconds");
    } else if (expiry_s < clock_now() / 1000000) {
        call_failf(call, ERR_UNAUTHORIZED, "signature is already expired");
    } else if (*call->sandbox_id.text && is_signed_for(call, call->sandbox_id.text)) {
        call_db(call, auth_take_sandbox, next);
    } else if (*call->sandbox_id.text) {
        call_failf(call, ERR_UNAUTHORIZED, "the signature is not valid for this sandbox");
    } else {
        *(struct search *)call_state(call, sizeof(struct search), search_done) =
            (struct search){next, clock_monotonic_ms() + PATIENCE_MS};
        take_turn(call);
    }
}

void envd_admit(struct call *call, call_fn *next) {
    const char *token = http_header(call->http, "X-Access-Token");
    struct id opened = sandbox_token_check(token ?: "", GRANT_ACCESS);
    if (!token && call->route->flags & ROUTE_SIGNED && query_get(&call->query, "signature")) {
        admit_signed(call, next);
    } else if (!*opened.text || (*call->sandbox_id.text && !streq(opened.text, call->sandbox_id.text))) {
        call_failf(call, ERR_UNAUTHORIZED, "%s",
                   token ? "the access token is not this sandbox's" : "the request has no X-Access-Token");
    } else {
        call->sandbox_id = opened;
        call_db(call, auth_take_sandbox, next);
    }
}
