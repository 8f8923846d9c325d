#include "crypto/crypto.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "base/id.h"
#include "base/text.h"

DEFINE_CLEANUP(EVP_PKEY, EVP_PKEY_free)
DEFINE_CLEANUP(EVP_PKEY_CTX, EVP_PKEY_CTX_free)
DEFINE_CLEANUP(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

enum {
    SEAL_FORMAT = 1,
    SEAL_HEAD = 1 + SEAL_KEY_SIZE,
    SEAL_TAG = 16,
    SEAL_MAX = 1 << 24
};

struct sha256 sha256(const void *data, size_t size) {
    struct sha256 hash;
    if (!EVP_Digest(data, size, hash.bytes, NULL, EVP_sha256(), NULL))
        abort();
    return hash;
}

struct sha256_stream *sha256_stream_new(void) {
    EVP_MD_CTX *digest = checked(EVP_MD_CTX_new());
    if (!EVP_DigestInit(digest, EVP_sha256()))
        abort();
    return (struct sha256_stream *)digest;
}

void sha256_stream_add(struct sha256_stream *stream, const void *data, size_t size) {
    if (!EVP_DigestUpdate((EVP_MD_CTX *)stream, data, size))
        abort();
}

struct sha256 sha256_stream_result(struct sha256_stream *stream) {
    struct sha256 hash;
    if (!EVP_DigestFinal((EVP_MD_CTX *)stream, hash.bytes, NULL))
        abort();
    return hash;
}

void sha256_stream_free(struct sha256_stream *stream) {
    EVP_MD_CTX_free((EVP_MD_CTX *)stream);
}

struct sha256_hex sha256_to_hex(struct sha256 hash) {
    struct sha256_hex hex;
    hex_encode(hash.bytes, sizeof hash.bytes, hex.text);
    return hex;
}

struct sha256 hmac_sha256(const void *key, size_t key_size, const void *data, size_t size) {
    struct sha256 mac;
    (void)checked(HMAC(EVP_sha256(), key, (int)key_size, data, size, mac.bytes, NULL));
    return mac;
}

void base64_encode_to(const void *data, size_t size, char *out) {
    assert(size < INT32_MAX / 2);
    (void)EVP_EncodeBlock((uint8_t *)out, data, (int)size);
}

char *base64_encode(const void *data, size_t size) {
    char *text = checked(malloc(BASE64_SIZE(size) + 1));
    base64_encode_to(data, size, text);
    return text;
}

bool base64_decode(const char *text, size_t length, struct bytes *out) {
    /* OpenSSL skips white space at the ends, and reads "=" anywhere as a zero. */
    size_t padding = 0;
    while (padding < MIN(length, 2) && text[length - 1 - padding] == '=')
        padding++;
    if (length % 4 || length > INT32_MAX || (length && memchr(text, '=', length - padding)))
        return false;
    AUTO_FREE uint8_t *data = xcalloc(length / 4 * 3 + 1, 1);
    if (EVP_DecodeBlock(data, (const uint8_t *)text, (int)length) != (int)(length / 4 * 3))
        return false;
    *out = (struct bytes){TAKE(data), length / 4 * 3 - padding};
    return true;
}

void bytes_wipe(struct bytes *bytes) {
    if (bytes->data)
        explicit_bzero(bytes->data, bytes->size);
    bytes_done(bytes);
}

static EVP_PKEY *load_private(const uint8_t *private_key) {
    return checked(EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, private_key, SEAL_KEY_SIZE));
}

struct seal_key seal_key_from(const uint8_t private_key[SEAL_KEY_SIZE]) {
    struct seal_key key;
    AUTO(EVP_PKEY_free_at) EVP_PKEY *pair = load_private(private_key);
    memcpy(key.private_key, private_key, SEAL_KEY_SIZE);
    if (!EVP_PKEY_get_raw_public_key(pair, key.public_key, &(size_t){SEAL_KEY_SIZE}))
        abort();
    return key;
}

/* A cipher that is keyed for one box and has taken its context; NULL if `peer` is no usable key. */
static EVP_CIPHER_CTX *box_cipher(const struct seal_key *own, const uint8_t *peer, bool sealing,
                                  const char *context) {
    AUTO(EVP_PKEY_free_at) EVP_PKEY *own_key = load_private(own->private_key);
    AUTO(EVP_PKEY_free_at)
    EVP_PKEY *peer_key = checked(EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, peer, SEAL_KEY_SIZE));
    AUTO(EVP_PKEY_CTX_free_at) EVP_PKEY_CTX *exchange = checked(EVP_PKEY_CTX_new(own_key, NULL));
    uint8_t shared[32];
    if (EVP_PKEY_derive_init(exchange) <= 0 || EVP_PKEY_derive_set_peer(exchange, peer_key) <= 0 ||
        EVP_PKEY_derive(exchange, shared, &(size_t){sizeof shared}) <= 0)
        return NULL;

    /* HKDF with no salt, for one block of output. */
    uint8_t info[2 * SEAL_KEY_SIZE + 1] = {[2 * SEAL_KEY_SIZE] = 1};
    memcpy(info, sealing ? own->public_key : peer, SEAL_KEY_SIZE);
    memcpy(info + SEAL_KEY_SIZE, sealing ? peer : own->public_key, SEAL_KEY_SIZE);
    struct sha256 key = hmac_sha256((uint8_t[32]){0}, 32, shared, sizeof shared);
    key = hmac_sha256(key.bytes, sizeof key.bytes, info, sizeof info);

    EVP_CIPHER_CTX *cipher = checked(EVP_CIPHER_CTX_new());
    if (!EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key.bytes, (uint8_t[12]){0}, sealing) ||
        !EVP_CipherUpdate(cipher, NULL, &(int){0}, (const uint8_t *)context, (int)strlen(context)))
        abort();
    explicit_bzero(shared, sizeof shared);
    explicit_bzero(&key, sizeof key);
    return cipher;
}

int seal(const uint8_t public_key[SEAL_KEY_SIZE], const char *context, struct bytes plain, struct bytes *out,
         struct error *err) {
    assert(plain.size < SEAL_MAX);
    uint8_t random[SEAL_KEY_SIZE];
    random_fill(random, sizeof random);
    struct seal_key ephemeral = seal_key_from(random);
    AUTO(EVP_CIPHER_CTX_free_at) EVP_CIPHER_CTX *cipher = box_cipher(&ephemeral, public_key, true, context);
    explicit_bzero(random, sizeof random);
    explicit_bzero(ephemeral.private_key, SEAL_KEY_SIZE);
    if (!cipher)
        return error_set(err, -EIO, "the receiver's public key is unusable");

    struct bytes box = {.size = SEAL_HEAD + plain.size + SEAL_TAG};
    box.data = xcalloc(box.size, 1);
    box.data[0] = SEAL_FORMAT;
    memcpy(box.data + 1, ephemeral.public_key, SEAL_KEY_SIZE);
    uint8_t *tag = box.data + SEAL_HEAD + plain.size;
    if (!EVP_CipherUpdate(cipher, box.data + SEAL_HEAD, &(int){0}, plain.data, (int)plain.size) ||
        !EVP_CipherFinal_ex(cipher, tag, &(int){0}) ||
        !EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, SEAL_TAG, tag))
        abort();
    *out = box;
    return 0;
}

int unseal(const struct seal_key *key, const char *context, const void *box, size_t size, struct bytes *out,
           struct error *err) {
    const uint8_t *in = box;
    if (size < SEAL_HEAD + SEAL_TAG || size > SEAL_MAX || in[0] != SEAL_FORMAT)
        return error_set(err, -EINVAL, "not a sealed box of format %d", SEAL_FORMAT);
    AUTO(EVP_CIPHER_CTX_free_at) EVP_CIPHER_CTX *cipher = box_cipher(key, in + 1, false, context);
    struct bytes plain = {.size = size - SEAL_HEAD - SEAL_TAG};
    plain.data = xcalloc(plain.size + 1, 1);
    if (!cipher || !EVP_CipherUpdate(cipher, plain.data, &(int){0}, in + SEAL_HEAD, (int)plain.size) ||
        !EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, SEAL_TAG, (void *)(in + size - SEAL_TAG)) ||
        !EVP_CipherFinal_ex(cipher, plain.data + plain.size, &(int){0})) {
        bytes_wipe(&plain);
        return error_set(err, -EINVAL, "the box is damaged, or sealed to another key or context");
    }
    *out = plain;
    return 0;
}

static bool box_apply(const struct secret_key *key, struct bytes associated, uint8_t *box, size_t size,
                      bool encrypting) {
    assert(size < INT32_MAX);
    uint8_t *text = box + ENCRYPTED_HEAD, *tag = text + size;
    AUTO(EVP_CIPHER_CTX_free_at) EVP_CIPHER_CTX *cipher = checked(EVP_CIPHER_CTX_new());
    return EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, box, encrypting) &&
           EVP_CipherUpdate(cipher, NULL, &(int){0}, associated.data, (int)associated.size) &&
           EVP_CipherUpdate(cipher, text, &(int){0}, text, (int)size) &&
           (encrypting || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, SEAL_TAG, tag)) &&
           EVP_CipherFinal_ex(cipher, tag, &(int){0}) &&
           (!encrypting || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, SEAL_TAG, tag));
}

void box_encrypt(const struct secret_key *key, struct bytes associated, uint8_t *box, size_t size) {
    random_fill(box, ENCRYPTED_HEAD);
    if (!box_apply(key, associated, box, size, true))
        abort();
}

bool box_decrypt(const struct secret_key *key, struct bytes associated, uint8_t *box, size_t size) {
    return box_apply(key, associated, box, size, false);
}

enum {
    WRAP_FORMAT = 1
};

struct bytes box_wrap(const struct secret_key *key, const char *context, struct bytes plain) {
    struct bytes wrapped = {.size = 1 + plain.size + ENCRYPTED_EXTRA};
    wrapped.data = xcalloc(wrapped.size, 1);
    *wrapped.data = WRAP_FORMAT;
    memcpy(wrapped.data + 1 + ENCRYPTED_HEAD, plain.data, plain.size);
    box_encrypt(key, TEXT_BYTES(context), wrapped.data + 1, plain.size);
    return wrapped;
}

bool box_unwrap(const struct secret_key *key, const char *context, struct bytes wrapped,
                struct bytes *plain) {
    if (wrapped.size < 1 + ENCRYPTED_EXTRA || *wrapped.data != WRAP_FORMAT)
        return false;
    size_t size = wrapped.size - 1 - ENCRYPTED_EXTRA;
    AUTO(bytes_wipe) struct bytes box = {xmemdup(wrapped.data + 1, wrapped.size - 1), wrapped.size - 1};
    if (!box_decrypt(key, TEXT_BYTES(context), box.data, size))
        return false;
    *plain = (struct bytes){xmemdup(box.data + ENCRYPTED_HEAD, size), size};
    return true;
}
