#include "nats_jwt.h"

#include <openssl/evp.h>

#include "base/clock.h"
#include "base/text.h"

DEFINE_CLEANUP(EVP_PKEY, EVP_PKEY_free)
DEFINE_CLEANUP(EVP_MD_CTX, EVP_MD_CTX_free)

enum {
    KEY_SIZE = 32,
    SEED_LETTER = 'S' - 'A'
};

/* Unpadded base32 of the prefix, the key and their CRC-16/XMODEM. */
static void encode_key(const uint8_t *prefix, size_t prefix_size, const uint8_t *key, char *out) {
    uint8_t raw[2 + KEY_SIZE + 2 + 1] = {0};
    memcpy(raw, prefix, prefix_size);
    memcpy(raw + prefix_size, key, KEY_SIZE);
    size_t size = prefix_size + KEY_SIZE;
    uint16_t crc = 0;
    for (size_t i = 0; i < size; i++) {
        crc ^= raw[i] << 8;
        for (int bit = 0; bit < 8; bit++)
            crc = (uint16_t)(crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0));
    }
    raw[size++] = crc & 255;
    raw[size++] = crc >> 8;
    for (size_t bit = 0; bit < size * 8; bit += 5)
        *out++ = (UPPER "234567")[(raw[bit / 8] << 8 | raw[bit / 8 + 1]) >> (11 - bit % 8) & 31];
    *out = '\0';
}

static EVP_PKEY *load(const struct nkey *key) {
    return checked(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, key->seed.bytes, KEY_SIZE));
}

struct nkey nkey_from_seed(enum nkey_kind kind, struct sha256 seed) {
    struct nkey key = {.kind = kind, .seed = seed};
    AUTO(EVP_PKEY_free_at) EVP_PKEY *pair = load(&key);
    uint8_t public_key[KEY_SIZE];
    if (!EVP_PKEY_get_raw_public_key(pair, public_key, &(size_t){KEY_SIZE}))
        abort();
    encode_key(&(uint8_t){kind << 3}, 1, public_key, key.public_text);
    return key;
}

static char *base64url(const void *data, size_t size) {
    char *text = base64_encode(data, size);
    for (char *c = text; *c; c++)
        *c = (char)(*c == '+' ? '-' : *c == '/' ? '_' : *c);
    text[strcspn(text, "=")] = '\0';
    return text;
}

char *nats_jwt(const struct nkey *issuer, const struct nkey *subject, const char *name, int64_t expires_at,
               json_t *claims) {
    static const char HEADER[] = "{\"typ\":\"JWT\",\"alg\":\"ed25519-nkey\"}";
    const char *type = subject->kind == NKEY_USER      ? "user"
                       : subject->kind == NKEY_ACCOUNT ? "account"
                                                       : "operator";
    (void)json_object_update_new(claims, json_pack("{ss si}", "type", type, "version", 2));
    /* The operator's is the same each time, or the server would refuse to reload its settings. */
    json_int_t issued_at = subject->kind == NKEY_OPERATOR ? 1 : clock_now() / 1000000;
    AUTO_JSON json_t *payload =
        json_pack("{ss sI ss ss ss so}", "jti", subject->public_text, "iat", issued_at, "iss",
                  issuer->public_text, "sub", subject->public_text, "name", name, "nats", claims);
    if (expires_at)
        (void)json_object_set_new(payload, "exp", json_integer(expires_at / 1000000));
    AUTO_FREE char *payload_text = json_line(payload);
    AUTO_FREE char *first = base64url(HEADER, strlen(HEADER));
    AUTO_FREE char *second = base64url(payload_text, strlen(payload_text));
    AUTO_FREE char *signed_text = xasprintf("%s.%s", first, second);

    AUTO(EVP_PKEY_free_at) EVP_PKEY *pair = load(issuer);
    AUTO(EVP_MD_CTX_free_at) EVP_MD_CTX *signer = checked(EVP_MD_CTX_new());
    uint8_t signature[64];
    if (EVP_DigestSignInit(signer, NULL, NULL, NULL, pair) <= 0 ||
        EVP_DigestSign(signer, signature, &(size_t){sizeof signature}, (const uint8_t *)signed_text,
                       strlen(signed_text)) <= 0)
        abort();
    AUTO_FREE char *third = base64url(signature, sizeof signature);
    return xasprintf("%s.%s", signed_text, third);
}

char *nats_creds(const char *jwt, const struct nkey *user) {
    char seed[64];
    encode_key((uint8_t[]){SEED_LETTER << 3 | user->kind >> 2, (user->kind & 3) << 6}, 2, user->seed.bytes,
               seed);
    return xasprintf("-----BEGIN NATS USER JWT-----\n%s\n------END NATS USER JWT------\n\n"
                     "-----BEGIN USER NKEY SEED-----\n%s\n------END USER NKEY SEED------\n",
                     jwt, seed);
}
