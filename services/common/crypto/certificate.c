#include "crypto/certificate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/id.h"
#include "base/text.h"

enum {
    BACKDATED_S = 24 * 3600,
    ROOT_LIFE_DAYS = 30 * 365,
    COMMON_NAME_MAX = 64
};

/* With inputs that have been checked, OpenSSL fails only for want of memory. */
static void must(bool succeeded) {
    if (!succeeded)
        abort();
}

EVP_PKEY *certificate_key_new(void) {
    return checked(EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"));
}

static X509 *begin(EVP_PKEY *key, const char *common_name) {
    X509 *certificate = checked(X509_new());
    X509_NAME *name = X509_get_subject_name(certificate);
    uint64_t serial;
    random_fill(&serial, sizeof serial);
    must(X509_set_version(certificate, X509_VERSION_3) && X509_set_pubkey(certificate, key) &&
         ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
         X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATED_S) &&
         X509_NAME_add_entry_by_txt(name, "O", MBSTRING_ASC, (const uint8_t *)"Berth", -1, -1, 0));
    if (strlen(common_name) <= COMMON_NAME_MAX)
        must(X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const uint8_t *)common_name, -1, -1, 0));
    return certificate;
}

static void extend(X509 *certificate, X509 *issuer, int nid, const char *value) {
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = checked(X509V3_EXT_conf_nid(NULL, &context, nid, value));
    must(X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

static X509 *sign(X509 *certificate, struct issuer issuer, const char *constraints, const char *usage) {
    extend(certificate, issuer.certificate, NID_basic_constraints, constraints);
    extend(certificate, issuer.certificate, NID_key_usage, usage);
    extend(certificate, issuer.certificate, NID_subject_key_identifier, "hash");
    if (issuer.certificate != certificate) {
        extend(certificate, issuer.certificate, NID_authority_key_identifier, "keyid:always");
        extend(certificate, issuer.certificate, NID_ext_key_usage, "serverAuth");
    }
    must(X509_set_issuer_name(certificate, X509_get_subject_name(issuer.certificate)) &&
         X509_sign(certificate, issuer.key, EVP_sha256()));
    return certificate;
}

X509 *certificate_for_root(EVP_PKEY *key) {
    /* A sandbox may hold another installation's root too, so each has a name of its own. */
    AUTO_FREE char *name = xasprintf("Berth gateway root %.8s", id_new("").text);
    X509 *certificate = begin(key, name);
    must(X509_time_adj_ex(X509_getm_notAfter(certificate), ROOT_LIFE_DAYS, 0, NULL));
    return sign(certificate, (struct issuer){certificate, key}, "critical,CA:TRUE,pathlen:1",
                "critical,keyCertSign");
}

X509 *certificate_for_worker(struct issuer root, EVP_PKEY *key, const char *sandbox_id) {
    X509 *certificate = begin(key, sandbox_id);
    must(X509_gmtime_adj(X509_getm_notAfter(certificate), INTERMEDIATE_LIFE_S));
    return sign(certificate, root, "critical,CA:TRUE,pathlen:0", "critical,keyCertSign");
}

X509 *certificate_for_host(struct issuer worker, EVP_PKEY *key, const struct host *host) {
    X509 *certificate = begin(key, host->text);
    AUTO_FREE char *name = xasprintf("%s:%s", host->is_address ? "IP" : "DNS", host->text);
    must(X509_set1_notAfter(certificate, X509_get0_notAfter(worker.certificate)));
    extend(certificate, worker.certificate, NID_subject_alt_name, name);
    return sign(certificate, worker, "critical,CA:FALSE", "critical,digitalSignature");
}

X509 *certificate_for_domain_root(EVP_PKEY *key, const struct host *domain) {
    AUTO_FREE char *name = xasprintf("Berth edge root %.8s", id_new("").text);
    AUTO_FREE char *constraints =
        xasprintf("critical,permitted;DNS:%s,excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::", domain->text);
    X509 *certificate = begin(key, name);
    must(X509_time_adj_ex(X509_getm_notAfter(certificate), ROOT_LIFE_DAYS, 0, NULL));
    extend(certificate, certificate, NID_name_constraints, constraints);
    extend(certificate, certificate, NID_ext_key_usage, "serverAuth");
    return sign(certificate, (struct issuer){certificate, key}, "critical,CA:TRUE,pathlen:0",
                "critical,keyCertSign");
}

X509 *certificate_for_edge(struct issuer root, EVP_PKEY *key, const char *name) {
    X509 *certificate = begin(key, "Berth edge");
    AUTO_FREE char *names = xasprintf("DNS:%s", name);
    must(X509_time_adj_ex(X509_getm_notAfter(certificate), EDGE_CERTIFICATE_LIFE_DAYS, 0, NULL));
    extend(certificate, root.certificate, NID_subject_alt_name, names);
    return sign(certificate, root, "critical,CA:FALSE", "critical,digitalSignature");
}

bool certificate_lasts(const X509 *certificate, int days) {
    time_t then = time(NULL) + (time_t)days * 24 * 3600;
    return X509_cmp_current_time(X509_get0_notBefore(certificate)) < 0 &&
           X509_cmp_time(X509_get0_notAfter(certificate), &then) > 0;
}

int issuer_from_pem(struct bytes text, struct issuer *out, struct error *err) {
    BIO *memory = checked(BIO_new_mem_buf(text.data, (int)text.size));
    out->certificate = PEM_read_bio_X509(memory, NULL, NULL, "");
    must(BIO_reset(memory) == 1);
    out->key = PEM_read_bio_PrivateKey(memory, NULL, NULL, "");
    BIO_free(memory);
    /* These are what sign() needs. */
    bool works = out->certificate && out->key && X509_check_private_key(out->certificate, out->key) == 1 &&
                 X509_check_ca(out->certificate) == 1 && X509_get0_subject_key_id(out->certificate) &&
                 (EVP_PKEY_is_a(out->key, "EC") ||
                  (EVP_PKEY_is_a(out->key, "RSA") && EVP_PKEY_get_bits(out->key) >= 2048));
    ERR_clear_error();
    if (works)
        return 0;
    issuer_done(out);
    return error_set(err, -EINVAL,
                     "it must hold a CA's certificate with a subject key identifier, and that CA's EC or RSA "
                     "key without a pass phrase, both in PEM");
}

struct bytes issuer_to_pem(struct issuer issuer) {
    BIO *memory = checked(BIO_new(BIO_s_secmem()));
    char *data;
    must(PEM_write_bio_X509(memory, issuer.certificate) &&
         PEM_write_bio_PrivateKey(memory, issuer.key, NULL, NULL, 0, NULL, NULL));
    long size = BIO_get_mem_data(memory, &data);
    struct bytes text = {xmemdup(data, size), size};
    BIO_free(memory);
    return text;
}

void issuer_done(struct issuer *issuer) {
    X509_free(TAKE(issuer->certificate));
    EVP_PKEY_free(TAKE(issuer->key));
}

static struct bytes adopt(uint8_t *der, int size) {
    must(size > 0);
    struct bytes out = {xmemdup(der, size), size};
    OPENSSL_free(der);
    return out;
}

struct bytes certificate_to_der(const X509 *certificate) {
    uint8_t *der = NULL;
    int size = i2d_X509(certificate, &der);
    return adopt(der, size);
}

struct bytes public_key_to_der(const EVP_PKEY *key) {
    uint8_t *der = NULL;
    int size = i2d_PUBKEY(key, &der);
    return adopt(der, size);
}

char *certificate_to_pem(const X509 *certificate) {
    BIO *memory = checked(BIO_new(BIO_s_mem()));
    char *data;
    must(PEM_write_bio_X509(memory, certificate));
    long size = BIO_get_mem_data(memory, &data);
    char *text = xmemdup(data, size);
    BIO_free(memory);
    return text;
}

X509 *certificate_from_der(const uint8_t *data, size_t size) {
    return d2i_X509(NULL, &data, (long)size);
}

EVP_PKEY *public_key_from_der(const uint8_t *data, size_t size) {
    return d2i_PUBKEY(NULL, &data, (long)size);
}
