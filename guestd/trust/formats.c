#include "formats.h"

#include <endian.h>
#include <nettle/sha1.h>

static const uint8_t *find(struct span content, const char *text) {
    return content.size ? memmem(content.data, content.size, text, strlen(text)) : NULL;
}

static bool ends_with(struct span content, struct span end) {
    return content.size >= end.size &&
           memcmp(content.data + content.size - end.size, end.data, end.size) == 0;
}

struct bytes pem_bundle_with_root(struct span content, const struct root *root) {
    struct bytes out = {0};
    bool has_root = find(content, root->pem);
    for (const uint8_t *old; root->previous_pem && (old = find(content, root->previous_pem));) {
        size_t before = old - content.data, through = before + strlen(root->previous_pem);
        bytes_append(&out, (struct span){content.data, before});
        content = (struct span){content.data + through, content.size - through};
    }
    if (out.data || !has_root)
        bytes_append(&out, content);
    if (!has_root && out.size && !ends_with(span_of(out), SPAN("\n")))
        bytes_append(&out, SPAN("\n"));
    if (!has_root)
        bytes_append(&out, (struct span){(const uint8_t *)root->pem, strlen(root->pem)});
    return out;
}

struct bytes nss_modules_with_root(struct span content, const struct root *root) {
    struct bytes out = {0};
    if (find(content, "library=" NSS_MODULE "\n"))
        return out;
    bytes_append(&out, content);
    /* An empty line ends an entry. */
    while (out.size && !ends_with(span_of(out), SPAN("\n\n")))
        bytes_append(&out, SPAN("\n"));
    bytes_append(&out, SPAN(NSS_MODULE_ENTRY));
    return out;
}

/*
 * ---- Java ----
 *
 * The root is the store's last entry, under the alias "berth". Of two entries with one alias Java keeps the
 * later, so an earlier root need not be looked for.
 */

/* The magic number and version 2. Then come the count of entries, the entries, and a digest. */
#define JKS_START "\xfe\xed\xfe\xed\0\0\0\2"
/* A trusted certificate, its alias, its date and its type. Then come its size and its bytes. */
#define JKS_ENTRY "\0\0\0\2\0\5berth\0\0\0\0\0\0\0\0\0\5X.509"
/* The password in UTF-16, and the format's fixed words. */
#define JKS_SALT "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

static void jks_digest(struct span body, uint8_t out[SHA1_DIGEST_SIZE]) {
    struct sha1_ctx hash;
    sha1_init(&hash);
    sha1_update(&hash, SPAN(JKS_SALT).size, SPAN(JKS_SALT).data);
    sha1_update(&hash, body.size, body.data);
    sha1_digest(&hash, SHA1_DIGEST_SIZE, out);
}

static struct bytes jks_with_root(struct span content, const struct root *root) {
    uint32_t count, size = htobe32(root->der.size);
    uint8_t digest[SHA1_DIGEST_SIZE];
    struct bytes out = {0};
    if (content.size < SPAN(JKS_START).size + sizeof count + sizeof digest)
        return out;
    struct span body = {content.data, content.size - sizeof digest};
    if (ends_with(body, span_of(root->der)))
        return out;
    jks_digest(body, digest);
    if (!ends_with(content, (struct span){digest, sizeof digest}))
        return out;

    bytes_append(&out, body);
    memcpy(&count, out.data + SPAN(JKS_START).size, sizeof count);
    count = htobe32(be32toh(count) + 1);
    memcpy(out.data + SPAN(JKS_START).size, &count, sizeof count);
    bytes_append(&out, SPAN(JKS_ENTRY));
    bytes_append(&out, (struct span){(const uint8_t *)&size, sizeof size});
    bytes_append(&out, span_of(root->der));
    jks_digest(span_of(out), digest);
    bytes_append(&out, (struct span){digest, sizeof digest});
    return out;
}

/* Whole DER elements, from RFC 7292. */
#define PKCS12_VERSION "\x02\x01\x03"
#define OID_DATA "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01"
#define OID_CERTIFICATE_BAG "\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03"
#define OID_X509 "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"
/* A set of friendlyName, "berth"; and Oracle's 2.16.840.1.113894.746875.1.1, which says trusted, for any use.
 */
#define BAG_ATTRIBUTES                                                                                       \
    "\x31\x33"                                                                                               \
    "\x30\x16\x06\x0c\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01\x31\x06\x06\x04\x55\x1d\x25\x00"       \
    "\x30\x19\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x09\x14\x31\x0c\x1e\x0a\0b\0e\0r\0t\0h"

/* SEQUENCE { type, [0] { OCTET STRING } }, which is a ContentInfo and also a CertBag. */
static void wrap_as(struct bytes *bytes, struct span type) {
    der_wrap(bytes, DER_OCTETS, SPAN(""));
    der_wrap(bytes, DER_EXPLICIT_0, SPAN(""));
    der_wrap(bytes, DER_SEQUENCE, type);
}

static struct bytes pkcs12_with_root(struct span content, const struct root *root) {
    struct span store = der_enter(&content, DER_SEQUENCE);
    (void)der_take(&store, DER_INTEGER);
    struct span info = der_enter(&store, DER_SEQUENCE), type = der_take(&info, DER_OID),
                wrapped = der_enter(&info, DER_EXPLICIT_0), octets = der_enter(&wrapped, DER_OCTETS),
                safes = der_enter(&octets, DER_SEQUENCE);
    /* What is left of the store is a MAC, which takes the password. */
    if (!safes.data || store.size || content.size || !ends_with(type, SPAN(OID_DATA)))
        return (struct bytes){0};

    AUTO_BYTES struct bytes added = {0};
    bytes_append(&added, span_of(root->der));
    wrap_as(&added, SPAN(OID_X509));
    der_wrap(&added, DER_EXPLICIT_0, SPAN(""));
    bytes_append(&added, SPAN(BAG_ATTRIBUTES));
    der_wrap(&added, DER_SEQUENCE, SPAN(OID_CERTIFICATE_BAG));
    der_wrap(&added, DER_SEQUENCE, SPAN(""));
    wrap_as(&added, SPAN(OID_DATA));
    if (ends_with(safes, span_of(added)))
        return (struct bytes){0};

    der_wrap(&added, DER_SEQUENCE, safes);
    wrap_as(&added, SPAN(OID_DATA));
    der_wrap(&added, DER_SEQUENCE, SPAN(PKCS12_VERSION));
    return TAKE_AS(added, (struct bytes){0});
}

struct bytes java_store_with_root(struct span content, const struct root *root) {
    bool is_jks =
        ends_with((struct span){content.data, MIN(content.size, SPAN(JKS_START).size)}, SPAN(JKS_START));
    return is_jks ? jks_with_root(content, root) : pkcs12_with_root(content, root);
}
