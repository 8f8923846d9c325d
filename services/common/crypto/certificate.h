/*
 * X.509 certificates. The gateway has one root, an intermediate for each worker, and a leaf for each host.
 * The edge has a root of its own, for the names under its domain.
 */
#pragma once

#include <openssl/x509.h>

#include "network/host.h"

DEFINE_CLEANUP(X509, X509_free)
DEFINE_CLEANUP(EVP_PKEY, EVP_PKEY_free)
#define AUTO_X509 AUTO(X509_free_at)
#define AUTO_KEY AUTO(EVP_PKEY_free_at)

#define INTERMEDIATE_LIFE_S (24 * 3600)
#define EDGE_CERTIFICATE_LIFE_DAYS 30

struct issuer {
    X509 *certificate;
    EVP_PKEY *key;
};

/* P-256. */
EVP_PKEY *certificate_key_new(void);

/* Each passes `openssl verify -x509_strict`, and is valid from a day before now. */
X509 *certificate_for_root(EVP_PKEY *key);
X509 *certificate_for_worker(struct issuer root, EVP_PKEY *key, const char *sandbox_id);
/* It ends when its issuer does. */
X509 *certificate_for_host(struct issuer worker, EVP_PKEY *key, const struct host *host);
/* It can vouch only for servers under that name, and for no address. */
X509 *certificate_for_domain_root(EVP_PKEY *key, const struct host *domain);
/* `name` is a checked host's, which may follow "*.". */
X509 *certificate_for_edge(struct issuer root, EVP_PKEY *key, const char *name);
/* Whether it is valid now, and will be in so many days. */
bool certificate_lasts(const X509 *certificate, int days);

/* From one text in PEM that has both. On failure `out` holds nothing. */
int issuer_from_pem(struct bytes text, struct issuer *out, struct error *err);
/* The caller wipes the result. */
struct bytes issuer_to_pem(struct issuer issuer);
void issuer_done(struct issuer *issuer);

/* The caller frees the results. */
struct bytes certificate_to_der(const X509 *certificate);
char *certificate_to_pem(const X509 *certificate);
struct bytes public_key_to_der(const EVP_PKEY *key);
/* NULL if the bytes are none. */
X509 *certificate_from_der(const uint8_t *data, size_t size);
EVP_PKEY *public_key_from_der(const uint8_t *data, size_t size);
