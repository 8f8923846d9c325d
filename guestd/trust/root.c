#include "root.h"

#include <nettle/base64.h>
#include <nettle/sha1.h>

#include "base/text.h"

static bool decode(const char *pem, struct bytes *out) {
    const char *text = skip_prefix(pem, "-----BEGIN CERTIFICATE-----\n");
    size_t length = text ? strcspn(text, "-") : 0;
    if (!text || !streq(text + length, "-----END CERTIFICATE-----\n"))
        return false;
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    out->data = xcalloc(BASE64_DECODE_LENGTH(length) + 1, 1);
    return base64_decode_update(&decoder, &out->size, out->data, length, text) &&
           base64_decode_final(&decoder) && out->size <= ROOT_DER_MAX;
}

struct root *root_parse(const char *pem) {
    AUTO(root_free_at) struct root *root = NEW(struct root);
    if (!decode(pem, &root->der))
        return NULL;
    root->pem = xstrdup(pem);

    struct span all = span_of(root->der), certificate = der_enter(&all, DER_SEQUENCE),
                fields = der_enter(&certificate, DER_SEQUENCE);
    /* Those that are passed over are the version, the signature's algorithm and the validity. */
    (void)der_take(&fields, DER_EXPLICIT_0);
    root->serial = der_take(&fields, DER_INTEGER);
    (void)der_take(&fields, DER_SEQUENCE);
    root->issuer = der_take(&fields, DER_SEQUENCE);
    (void)der_take(&fields, DER_SEQUENCE);
    root->subject = der_take(&fields, DER_SEQUENCE);

    struct sha1_ctx hash;
    sha1_init(&hash);
    sha1_update(&hash, root->der.size, root->der.data);
    sha1_digest(&hash, sizeof root->sha1, root->sha1);
    return root->subject.data ? TAKE(root) : NULL;
}

void root_free(struct root *root) {
    free(root->pem);
    free(root->previous_pem);
    bytes_done(&root->der);
    free(root);
}
