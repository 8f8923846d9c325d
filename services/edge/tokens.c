#include "tokens.h"

#include <openssl/crypto.h>

#include "base/clock.h"

static uint8_t token_key[32];

void tokens_load(struct db *db) {
    random_fill(token_key, sizeof token_key);
    db_exec(db, "INSERT INTO edge_key (secret) VALUES ($1) ON CONFLICT DO NOTHING",
            DB_BYTES(token_key, sizeof token_key));
    AUTO_ROWS PGresult *rows = db_query(db, "SELECT secret FROM edge_key");
    if (!row_copy_bytes(FIRST_ROW(rows), "secret", token_key, sizeof token_key))
        db_fail(db, &(struct error){-EBADMSG, "the edge's key is damaged"});
}

static char *sign(const struct call *call, const char *key_tail, int64_t expiry_s) {
    AUTO_FREE char *signed_text = xasprintf("%s %jd %s %s %d", key_tail, (intmax_t)expiry_s,
                                            call->sandbox_id.text, call->process_id.text, call->port);
    struct sha256 mac = hmac_sha256(token_key, sizeof token_key, signed_text, strlen(signed_text));
    return xasprintf(TOKEN_PREFIX "%s_%jd_%.32s", key_tail, (intmax_t)expiry_s, sha256_to_hex(mac).text);
}

char *token_make(const struct call *call, int64_t expires_at) {
    return sign(call, call->key_id.text + strlen("key_"), expires_at / 1000000);
}

int token_check(struct call *call, const char *token, struct error *err) {
    AUTO_FREE char *copy = xstrdup(token + strlen(TOKEN_PREFIX));
    char *rest = copy;
    const char *key_tail = strsep(&rest, "_"), *expiry = strsep(&rest, "_");
    int64_t expiry_s = 0;
    AUTO_FREE char *expected =
        expiry && text_to_int(expiry, 0, INT64_MAX, &expiry_s) ? sign(call, key_tail, expiry_s) : NULL;
    if (!expected || strlen(expected) != strlen(token) || CRYPTO_memcmp(expected, token, strlen(token)) != 0)
        return error_set(err, ERR_UNAUTHORIZED, "the token is not valid for this request");
    if (expiry_s < clock_now() / 1000000)
        return error_set(err, ERR_UNAUTHORIZED, "the token has expired");
    FORMAT(call->key_id.text, "key_%s", key_tail);
    return 0;
}

struct id sandbox_token(const char *sandbox_id, enum grant grant) {
    const char *tail = sandbox_id + strlen("sbx_");
    char text[sizeof(struct id) + 16];
    FORMAT(text, "sandbox/%s/%c", tail, grant);
    struct id token;
    FORMAT(token.text, TOKEN_PREFIX "%.*s_%c_%.32s", ID_CHARS, tail, grant,
           sha256_to_hex(hmac_sha256(token_key, sizeof token_key, text, strlen(text))).text);
    return token;
}

struct id sandbox_token_check(const char *token, enum grant grant) {
    struct id id;
    FORMAT(id.text, "sbx_%.*s", ID_CHARS, skip_prefix(token, TOKEN_PREFIX) ?: "");
    struct id expected = sandbox_token(id.text, grant);
    return strlen(token) == strlen(expected.text) && CRYPTO_memcmp(expected.text, token, strlen(token)) == 0
               ? id
               : id_from("");
}

struct id key_derive(const struct call *call) {
    AUTO_FREE char *text = xasprintf("key/%s/%s", call->credential, call->seed.text);
    struct id key;
    FORMAT(key.text, "e2b_%.40s",
           sha256_to_hex(hmac_sha256(token_key, sizeof token_key, text, strlen(text))).text);
    return key;
}
