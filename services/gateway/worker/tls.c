#include "tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/pb.h"
#include "base/text.h"
#include "crypto/certificate.h"
#include "settings/settings.h"

#define ALPN_HTTP2 "\x02h2"
#define ALPN_HTTP1 "\x08http/1.1"

enum {
    LEAVES_MAX = 32,
    RETRY_MS = 1000,
    READ_AHEAD = 64 * 1024
};

static const char *const OFFERS[] = {"", [SPEAKS_HTTP1] = ALPN_HTTP1, [SPEAKS_HTTP2] = ALPN_HTTP2,
                                     ALPN_HTTP2 ALPN_HTTP1};
static SSL_CTX *guest_context, *origin_context;

static struct {
    struct issuer issuer;
    EVP_PKEY *leaf_key;
    /* By the wall clock, as the certificate's end is. */
    int64_t certified_at, failed_at;
    struct error failure;
    struct ask *ask;
    struct leaf {
        char *host;
        X509 *certificate;
    } leaves[LEAVES_MAX];
    size_t next_leaf;
} signer;

static int choose_protocol(SSL *tls, const uint8_t **out, uint8_t *length, const uint8_t *offered,
                           unsigned size, void *unused) {
    const char *chosen = SSL_get_app_data(tls);
    *out = (const uint8_t *)chosen + 1;
    *length = (uint8_t)*chosen;
    return *chosen ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

static SSL_CTX *context_new(const SSL_METHOD *method) {
    SSL_CTX *context = checked(SSL_CTX_new(method));
    (void)SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    (void)SSL_CTX_set_options(context,
                              SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE);
    (void)SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                        SSL_MODE_RELEASE_BUFFERS);
    (void)SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    (void)SSL_CTX_set_num_tickets(context, 0);
    (void)SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
    return context;
}

int tls_prepare(struct error *err) {
    guest_context = context_new(TLS_server_method());
    origin_context = context_new(TLS_client_method());
    SSL_CTX_set_alpn_select_cb(guest_context, choose_protocol, NULL);
    /* The guest's side never leaves the host, so it takes the cipher that costs least. */
    (void)SSL_CTX_set_ciphersuites(
        guest_context, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_256_GCM_SHA384");
    SSL_CTX_set_verify(origin_context, SSL_VERIFY_PEER, NULL);
    (void)SSL_CTX_load_verify_file(origin_context, X509_get_default_cert_file());
    ERR_clear_error();
    const char *extra = setting_text("gateway.upstream_ca");
    if (*extra && access(extra, R_OK) < 0)
        return error_errno(err, "gateway.upstream_ca: cannot read %s", extra);
    if (*extra && !SSL_CTX_load_verify_file(origin_context, extra))
        return error_set(err, -EINVAL, "gateway.upstream_ca must hold certificates in PEM");
    /* OpenSSL builds its tables as they are first used. Done here, their pages are shared. */
    AUTO_KEY EVP_PKEY *key = certificate_key_new();
    X509_free(certificate_for_root(key));
    return 0;
}

static void forget(struct leaf *leaf) {
    free(TAKE(leaf->host));
    X509_free(TAKE(leaf->certificate));
}

static void on_certified(void *unused, const Berth__Gateway__Answer *answer, int *fd,
                         const struct error *err) {
    if (err) {
        signer.failure = *err;
        signer.failed_at = clock_monotonic_ms();
    } else {
        AUTO_PB Berth__Certified *reply =
            checked(pb_unpack(&berth__certified__descriptor, answer->reply.data, answer->reply.len));
        X509_free(signer.issuer.certificate);
        signer.issuer.certificate =
            checked(certificate_from_der(reply->certificate.data, reply->certificate.len));
        signer.certified_at = clock_now();
        for (size_t i = 0; i < LEAVES_MAX; i++)
            forget(&signer.leaves[i]);
    }
    connections_pump();
}

int tls_can_sign(struct error *err) {
    int64_t age_s = (clock_now() - signer.certified_at) / 1000000;
    bool resting = signer.failed_at && clock_monotonic_ms() - signer.failed_at < RETRY_MS;
    if (age_s > INTERMEDIATE_LIFE_S / 2 && !signer.ask && !resting) {
        signer.issuer.key = signer.issuer.key ?: certificate_key_new();
        signer.leaf_key = signer.leaf_key ?: certificate_key_new();
        AUTO_BYTES struct bytes key = public_key_to_der(signer.issuer.key);
        ask_send(&signer.ask, GATEWAY_ASK(CERTIFY, certify, pb_bytes(key.data, key.size)), on_certified,
                 NULL);
    }
    if (age_s < INTERMEDIATE_LIFE_S * 9 / 10)
        return 1;
    return signer.ask ? 0
                      : error_set(err, -EAGAIN, "the gateway has no certificate: %s", signer.failure.message);
}

static X509 *leaf_for(const struct host *host) {
    for (size_t i = 0; i < LEAVES_MAX; i++)
        if (signer.leaves[i].host && streq(signer.leaves[i].host, host->text))
            return signer.leaves[i].certificate;
    struct leaf *leaf = &signer.leaves[signer.next_leaf++ % LEAVES_MAX];
    forget(leaf);
    *leaf = (struct leaf){xstrdup(host->text), certificate_for_host(signer.issuer, signer.leaf_key, host)};
    return leaf->certificate;
}

SSL *tls_for_guest(const struct host *host, unsigned speaks) {
    SSL *tls = checked(SSL_new(guest_context));
    if (!SSL_use_certificate(tls, leaf_for(host)) || !SSL_use_PrivateKey(tls, signer.leaf_key) ||
        !SSL_add1_chain_cert(tls, signer.issuer.certificate) || !SSL_set_app_data(tls, OFFERS[speaks]))
        abort();
    SSL_set_accept_state(tls);
    return tls;
}

SSL *tls_for_origin(const struct host *host, unsigned speaks) {
    SSL *tls = checked(SSL_new(origin_context));
    X509_VERIFY_PARAM *expected = SSL_get0_param(tls);
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    bool named = host->is_address ? X509_VERIFY_PARAM_set1_ip_asc(expected, host->text)
                                  : X509_VERIFY_PARAM_set1_host(expected, host->text, 0) &&
                                        SSL_set_tlsext_host_name(tls, host->text);
    if (!named || SSL_set_alpn_protos(tls, (const uint8_t *)OFFERS[speaks], strlen(OFFERS[speaks])) != 0)
        abort();
    SSL_set_connect_state(tls);
    return tls;
}

unsigned tls_speaks(const SSL *tls) {
    const uint8_t *name;
    unsigned length;
    SSL_get0_alpn_selected(tls, &name, &length);
    return length == 2 && memcmp(name, "h2", 2) == 0 ? SPEAKS_HTTP2 : SPEAKS_HTTP1;
}

int tls_explain(const SSL *tls, unsigned long failure, struct error *err) {
    long verified = SSL_get_verify_result(tls);
    if (verified != X509_V_OK)
        return error_set(err, -EKEYREJECTED, "its certificate is not trusted: %s",
                         X509_verify_cert_error_string(verified));
    return error_set(err, -EPROTO, "the TLS handshake failed: %s",
                     ERR_reason_error_string(failure) ?: "it hung up");
}
