/* Hashes, base64 and encryption, over OpenSSL. */
#pragma once

#include "base/base.h"

struct sha256 {
    uint8_t bytes[32];
};
struct sha256_hex {
    char text[65];
};
struct sha256 sha256(const void *data, size_t size);
struct sha256_hex sha256_to_hex(struct sha256 hash);
/* For data that comes in pieces. */
struct sha256_stream *sha256_stream_new(void);
void sha256_stream_add(struct sha256_stream *stream, const void *data, size_t size);
/* At most once. */
struct sha256 sha256_stream_result(struct sha256_stream *stream);
void sha256_stream_free(struct sha256_stream *stream);

struct sha256 hmac_sha256(const void *key, size_t key_size, const void *data, size_t size);

/* Standard and padded. `out` needs BASE64_SIZE(size) + 1 bytes. */
#define BASE64_SIZE(size) (((size) + 2) / 3 * 4)
void base64_encode_to(const void *data, size_t size, char *out);
char *base64_encode(const void *data, size_t size);
bool base64_decode(const char *text, size_t length, struct bytes *out);

/*
 * A box that only the holder of an X25519 private key can open, and only with the same `context`.
 * Format 1: the byte 1, an ephemeral public key, the AES-256-GCM ciphertext, its 16-byte tag. The
 * key is HKDF-SHA256 of the shared secret, with both public keys as info; it is used once, so the
 * nonce is zero. The context is the associated data.
 */
#define SEAL_KEY_SIZE 32
struct seal_key {
    uint8_t private_key[SEAL_KEY_SIZE], public_key[SEAL_KEY_SIZE];
};
/* Any 32 random bytes are a private key. */
struct seal_key seal_key_from(const uint8_t private_key[SEAL_KEY_SIZE]);
int seal(const uint8_t public_key[SEAL_KEY_SIZE], const char *context, struct bytes plain, struct bytes *out,
         struct error *err);
int unseal(const struct seal_key *key, const char *context, const void *box, size_t size, struct bytes *out,
           struct error *err);

/* AES-256-GCM under a key that is used again: a random 12-byte nonce, the ciphertext, its 16-byte tag. */
struct secret_key {
    uint8_t bytes[32];
};
enum {
    ENCRYPTED_HEAD = 12,
    ENCRYPTED_EXTRA = ENCRYPTED_HEAD + 16
};
/* Both work in place: the `size` bytes of text lie ENCRYPTED_HEAD into a box of ENCRYPTED_EXTRA more. */
void box_encrypt(const struct secret_key *key, struct bytes associated, uint8_t *box, size_t size);
bool box_decrypt(const struct secret_key *key, struct bytes associated, uint8_t *box, size_t size);
/* For storing: the byte 1, then such a box, with `context` as associated data. The caller frees the result.
 */
struct bytes box_wrap(const struct secret_key *key, const char *context, struct bytes plain);
/* False if it is damaged, or of another key or context. A NUL follows *plain, which the caller wipes. */
bool box_unwrap(const struct secret_key *key, const char *context, struct bytes wrapped, struct bytes *plain);
#define TEXT_BYTES(text) ((struct bytes){(uint8_t *)(text), strlen(text)})

/* bytes_done() for secrets. */
void bytes_wipe(struct bytes *bytes);
