/* NATS's decentralised credentials: Ed25519 "nkeys", and the JWTs in which one vouches for another. */
#pragma once

#include "crypto/crypto.h"
#include "json/json.h"

/* The first letter of the public key, as its place in the alphabet. */
enum nkey_kind {
    NKEY_ACCOUNT = 'A' - 'A',
    NKEY_OPERATOR = 'O' - 'A',
    NKEY_USER = 'U' - 'A'
};

struct nkey {
    enum nkey_kind kind;
    struct sha256 seed;
    char public_text[57];
};
struct nkey nkey_from_seed(enum nkey_kind kind, struct sha256 seed);

/* Takes over `claims`, the JWT's "nats" member. An `expires_at` of 0 is never. The caller frees the result,
 * as with the next one. */
char *nats_jwt(const struct nkey *issuer, const struct nkey *subject, const char *name, int64_t expires_at,
               json_t *claims);
/* A .creds file, as every NATS client reads it. */
char *nats_creds(const char *jwt, const struct nkey *user);
