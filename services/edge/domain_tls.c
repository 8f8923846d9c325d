#include "domain_tls.h"

#include <openssl/ssl.h>

#include "base/text.h"
#include "crypto/certificate.h"
#include "crypto/crypto.h"
#include "http/tls.h"
#include "settings/settings.h"

static struct {
    struct host domain;
    struct issuer ca;
    EVP_PKEY *key;
    /* The last that was made, and its name. */
    X509 *certificate;
    char *name;
} self;

/* NULL unless the client has asked for a name that is one label under the domain. The caller frees it. */
static char *name_to_certify(const SSL *tls) {
    const char *asked = SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);
    struct host host;
    if (!asked || !host_parse(asked, strlen(asked), &host) || host.is_address)
        return NULL;
    const char *dot = strchr(host.text, '.');
    if (!dot || !streq(dot + 1, self.domain.text))
        return NULL;
    /* Clients refuse a wildcard right above a single label, such as *.localhost. */
    return strchr(self.domain.text, '.') ? xasprintf("*.%s", self.domain.text) : xstrdup(host.text);
}

static int choose_certificate(SSL *tls, void *unused) {
    AUTO_FREE char *name = name_to_certify(tls);
    if (!name)
        return 0;
    if (!self.name || !streq(name, self.name) ||
        !certificate_lasts(self.certificate, EDGE_CERTIFICATE_LIFE_DAYS / 2)) {
        X509_free(TAKE_AS(self.certificate, certificate_for_edge(self.ca, self.key, name)));
        free(TAKE_AS(self.name, TAKE(name)));
    }
    /* The CA goes with it, since an operator's may be an intermediate. */
    return SSL_use_certificate(tls, self.certificate) == 1 && SSL_use_PrivateKey(tls, self.key) == 1 &&
           SSL_clear_chain_certs(tls) == 1 && SSL_add1_chain_cert(tls, self.ca.certificate) == 1;
}

int domain_tls_load(SSL_CTX **out, struct error *err) {
    const char *domain = setting_text("edge.domain");
    AUTO(bytes_wipe) struct bytes text = {0};
    if (!*setting_text("edge.domain_ca") || !*domain)
        return 0;
    if (!host_parse(domain, strlen(domain), &self.domain) || self.domain.is_address)
        return error_set(err, -EINVAL, "with edge.domain_ca, edge.domain must be a name; \"%s\" is not",
                         domain);
    if (setting_read_file("edge.domain_ca", &text, err) < 0)
        return err->code;
    if (issuer_from_pem(text, &self.ca, err) < 0)
        return error_wrap(err, "edge.domain_ca");
    self.key = certificate_key_new();
    *out = tls_new();
    SSL_CTX_set_cert_cb(*out, choose_certificate, NULL);
    return 0;
}
