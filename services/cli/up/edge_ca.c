#include "edge_ca.h"

#include <openssl/x509v3.h>

#include "base/text.h"
#include "crypto/certificate.h"
#include "settings/settings.h"

#define SYSTEM_ROOTS "/etc/ssl/certs/ca-certificates.crt"
/* The running edge's CA, without its key. The edge's own copy will not do, since the edge could change it. */
#define IN_USE "run/edge-ca.crt"

enum {
    CA_FILE_MAX = 64 * 1024,
    BUNDLE_MAX = 16 << 20,
    RENEW_DAYS = 365
};

DEFINE_CLEANUP(NAME_CONSTRAINTS, NAME_CONSTRAINTS_free)

static int read_ca(const char *path, struct issuer *ca, struct error *err) {
    AUTO(bytes_wipe) struct bytes text = {0};
    return file_read(path, CA_FILE_MAX, &text, err) ?: issuer_from_pem(text, ca, err);
}

static bool is_for_domain(const X509 *root, const struct host *domain) {
    AUTO(NAME_CONSTRAINTS_free_at)
    NAME_CONSTRAINTS *constraints = X509_get_ext_d2i(root, NID_name_constraints, NULL, NULL);
    const GENERAL_SUBTREE *first =
        constraints ? sk_GENERAL_SUBTREE_value(constraints->permittedSubtrees, 0) : NULL;
    return first && first->base->type == GEN_DNS &&
           streq((const char *)ASN1_STRING_get0_data(first->base->d.dNSName), domain->text);
}

static bool can_be_kept(const char *path, const struct host *domain) {
    AUTO(issuer_done) struct issuer ca = {0};
    return read_ca(path, &ca, &(struct error){0}) == 0 && is_for_domain(ca.certificate, domain) &&
           certificate_lasts(ca.certificate, RENEW_DAYS);
}

static int make_root(const char *path, const struct host *domain, struct error *err) {
    AUTO(issuer_done) struct issuer ca = {.key = certificate_key_new()};
    ca.certificate = certificate_for_domain_root(ca.key, domain);
    AUTO(bytes_wipe) struct bytes text = issuer_to_pem(ca);
    return file_replace(path, text.data, text.size, 0600, true, err);
}

/*
 * Only certificates are copied, since root reads a file that the caller has named. Each is copied once, since
 * that file may be the bundle from the last time.
 */
static void add_certificates(const char *path, struct bytes *bundle) {
    static const char BEGIN[] = "-----BEGIN CERTIFICATE-----", END[] = "-----END CERTIFICATE-----";
    AUTO(bytes_wipe) struct bytes text = {0};
    if (file_read(path, BUNDLE_MAX, &text, &(struct error){0}) < 0)
        return;
    for (const char *start, *end = (char *)text.data; (start = strstr(end, BEGIN));) {
        end = start + strlen(BEGIN) + strspn(start + strlen(BEGIN), LOWER UPPER DIGITS "+/=" SPACES);
        if (!skip_prefix(end, END))
            continue;
        size_t size = end + strlen(END) - start;
        if (bundle->size && memmem(bundle->data, bundle->size, start, size))
            continue;
        bundle->data = xrealloc(bundle->data, bundle->size + size + 1, 1);
        *(char *)mempcpy(bundle->data + bundle->size, start, size) = '\n';
        bundle->size += size + 1;
    }
}

int edge_ca_choose(const struct stack *stack, struct error *err) {
    const char *name = setting_text("edge.domain");
    struct path own = path_of("%s/edge-ca.pem", stack->dir.text);
    struct host domain;
    AUTO_BYTES struct bytes certificate = {0};
    (void)unlink(IN_STACK(stack, IN_USE));
    if (stack->joined || *setting_text("edge.tls_cert") || !host_parse(name, strlen(name), &domain) ||
        domain.is_address)
        return 0;
    if (!setting_given("edge.domain_ca") &&
        ((!can_be_kept(own.text, &domain) && make_root(own.text, &domain, err) < 0) ||
         settings_set("edge.domain_ca", own.text, err) < 0))
        return err->code;
    /* `berth env` has shells trust it, so it must be good for no other site. */
    AUTO(issuer_done) struct issuer ca = {0};
    if (read_ca(setting_text("edge.domain_ca"), &ca, err) < 0)
        return error_wrap(err, "edge.domain_ca");
    if (!is_for_domain(ca.certificate, &domain))
        return 0;
    add_certificates(setting_text("edge.domain_ca"), &certificate);
    return file_replace(IN_STACK(stack, IN_USE), certificate.data, certificate.size, 0644, false, err);
}

int edge_ca_write_bundle(const struct stack *stack, uid_t reader, struct path *file, struct error *err) {
    AUTO_BYTES struct bytes bundle = {0};
    *file = (struct path){0};
    add_certificates(IN_STACK(stack, IN_USE), &bundle);
    if (bundle.size == 0)
        return 0;
    add_certificates(SYSTEM_ROOTS, &bundle);
    for (size_t i = 0; i < COUNT(TRUST_VARIABLES); i++)
        add_certificates(getenv(TRUST_VARIABLES[i]) ?: "", &bundle);
    /* Not in run/: a shell goes on using it for every host after the stack has stopped. */
    *file = path_of("%s/trust/roots-%u.pem", stack->dir.text, reader);
    return dir_make(IN_STACK(stack, "trust"), 0755, err)
               ?: file_replace(file->text, bundle.data, bundle.size, 0644, false, err);
}
