/* How guestd adds the gateway's root to stores, and which files it takes for stores. */
#include "test.h"

#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include "base/fs.h"
#include "crypto/certificate.h"
#include "guestd/trust/formats.h"
#include "guestd/trust/places.h"

static struct root *new_root(void) {
    AUTO_KEY EVP_PKEY *key = certificate_key_new();
    AUTO_X509 X509 *certificate = certificate_for_root(key);
    AUTO_FREE char *pem = certificate_to_pem(certificate);
    return checked(root_parse(pem));
}

static struct span text(const char *content) {
    return (struct span){(const uint8_t *)content, strlen(content)};
}

static void assert_becomes(format_fn *format, const char *before, const struct root *root,
                           const char *after) {
    AUTO_BYTES struct bytes out = format(text(before), root);
    assert_int_equal(out.size, strlen(after));
    assert_memory_equal(out.data, after, out.size);
    assert_null(format(span_of(out), root).data);
}

static void a_bundle_gains_the_root_and_loses_the_previous_one(void **state) {
    AUTO(root_free_at) struct root *root = new_root(), *previous = new_root();
    root->previous_pem = xstrdup(previous->pem);
    assert_becomes(pem_bundle_with_root, "", root, root->pem);
    assert_becomes(pem_bundle_with_root, "own", root, PATH("own\n%s", root->pem));
    assert_becomes(pem_bundle_with_root, PATH("a\n%sb\n%s", previous->pem, previous->pem), root,
                   PATH("a\nb\n%s", root->pem));
    assert_becomes(pem_bundle_with_root, PATH("%s%s", previous->pem, root->pem), root, root->pem);
    assert_becomes(nss_modules_with_root, "library=\nname=own", root,
                   "library=\nname=own\n\n" NSS_MODULE_ENTRY);
}

static void the_parts_of_a_root_are_those_that_openssl_finds(void **state) {
    AUTO(root_free_at) struct root *root = new_root();
    X509 *certificate = certificate_from_der(root->der.data, root->der.size);
    uint8_t expected[ROOT_DER_MAX], *at = expected;
    assert_int_equal(i2d_X509_NAME(X509_get_subject_name(certificate), &at), root->subject.size);
    assert_memory_equal(expected, root->subject.data, root->subject.size);
    at = expected;
    assert_int_equal(i2d_ASN1_INTEGER(X509_get_serialNumber(certificate), &at), root->serial.size);
    assert_memory_equal(expected, root->serial.data, root->serial.size);
    X509_free(certificate);
    assert_null(root_parse(""));
    assert_null(root_parse(PATH("%s%s", root->pem, root->pem)));
    assert_null(root_parse("-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n"));
}

/* With one certificate in the clear. A `mac_rounds` of -1 leaves the MAC out. */
static struct bytes make_pkcs12(const struct root *of, int mac_rounds) {
    STACK_OF(X509) *certificates = sk_X509_new_null();
    sk_X509_push(certificates, certificate_from_der(of->der.data, of->der.size));
    PKCS12 *store = PKCS12_create("secret", NULL, NULL, NULL, certificates, -1, -1, 0, mac_rounds, 0);
    struct bytes out = {xcalloc(i2d_PKCS12(store, NULL), 1)};
    out.size = i2d_PKCS12(store, &(uint8_t *){out.data});
    PKCS12_free(store);
    sk_X509_pop_free(certificates, X509_free);
    return out;
}

static void openssl_reads_a_pkcs12_store_with_the_root(void **state) {
    AUTO(root_free_at) struct root *root = new_root(), *own = new_root();
    AUTO_BYTES struct bytes plain = make_pkcs12(own, -1), sealed = make_pkcs12(own, 1);
    assert_null(java_store_with_root(span_of(sealed), root).data);

    AUTO_BYTES struct bytes out = java_store_with_root(span_of(plain), root);
    assert_null(java_store_with_root(span_of(out), root).data);
    PKCS12 *store = d2i_PKCS12(NULL, &(const uint8_t *){out.data}, (long)out.size);
    STACK_OF(X509) *certificates = NULL;
    assert_int_equal(PKCS12_parse(store, NULL, NULL, NULL, &certificates), 1);
    assert_int_equal(sk_X509_num(certificates), 2);
    AUTO_FREE char *first = certificate_to_pem(sk_X509_value(certificates, 0)),
                   *second = certificate_to_pem(sk_X509_value(certificates, 1));
    assert_string_equal(first, own->pem);
    assert_string_equal(second, root->pem);
    assert_string_equal(X509_alias_get0(sk_X509_value(certificates, 1), NULL), "berth");
    PKCS12_free(store);
    sk_X509_pop_free(certificates, X509_free);
}

/* Or the watch on the disk would never come to rest. */
static void whatever_a_store_holds_one_change_is_enough(void **state) {
    static format_fn *const FORMATS[] = {pem_bundle_with_root, java_store_with_root, nss_modules_with_root};
    AUTO(root_free_at) struct root *root = new_root(), *own = new_root();
    AUTO_BYTES struct bytes whole = make_pkcs12(own, -1);
    for (int round = 0; round < 20000; round++) {
        size_t size = draw_below(2) ? whole.size : 1 + draw_below(whole.size);
        AUTO_BYTES struct bytes damaged = {memcpy(xcalloc(size, 1), whole.data, size), size};
        if (size >= 8 && draw_below(4) == 0)
            memcpy(damaged.data, "\xfe\xed\xfe\xed\0\0\0\2", 8);
        for (size_t left = draw_below(3); left > 0; left--)
            damaged.data[draw_below(MIN(size, 48))] = draw();
        format_fn *format = FORMATS[draw_below(COUNT(FORMATS))];
        AUTO_BYTES struct bytes out = format(span_of(damaged), root);
        if (out.data)
            assert_null(format(span_of(out), root).data);
    }
}

static void only_a_store_that_programs_use_is_changed(void **state) {
    static const struct {
        const char *path;
        enum place place;
    } CASES[] = {
        {"/app/.venv/lib/python3.12/site-packages/certifi/cacert.pem", PLACE_PEM_BUNDLE},
        {"/usr/lib/python3/dist-packages/pip/_vendor/certifi/cacert.pem", PLACE_PEM_BUNDLE},
        {"/opt/java/openjdk/lib/security/cacerts", PLACE_JAVA_STORE},
        {"/etc/pki/ca-trust/extracted/java/cacerts", PLACE_JAVA_STORE},
        {"/work/python-certifi/certifi/cacert.pem", PLACE_NONE},
        {"/work/src/test/resources/security/cacerts", PLACE_NONE},
        {"/opt/conda/pkgs/certifi-1/site-packages/certifi/cacert.pem", PLACE_NONE},
        {"/var/lib/docker/overlay2/1/diff/opt/java/lib/security/cacerts", PLACE_NONE},
        {"/work/etc/sudoers", PLACE_NONE},
        {"/cacerts", PLACE_NONE},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        assert_int_equal(place_of(CASES[i].path), CASES[i].place);
        char parent[256] = "";
        for (const char *at = CASES[i].path, *next; CASES[i].place && (next = strchr(at + 1, '/'));
             at = next) {
            FORMAT(parent, "%.*s", (int)(at - CASES[i].path), CASES[i].path);
            assert_true(place_may_be_below(parent, PATH("%.*s", (int)(next - at - 1), at + 1)));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bundle_gains_the_root_and_loses_the_previous_one),
        cmocka_unit_test(the_parts_of_a_root_are_those_that_openssl_finds),
        cmocka_unit_test(openssl_reads_a_pkcs12_store_with_the_root),
        cmocka_unit_test(whatever_a_store_holds_one_change_is_enough),
        cmocka_unit_test(only_a_store_that_programs_use_is_changed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
