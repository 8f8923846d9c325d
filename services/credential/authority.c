#include "authority.h"

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "credential.pb-c.h"
#include "crypto/certificate.h"
#include "master_key.h"
#include "model/wire_error.h"
#include "requests.h"
#include "subjects.h"

#define KEY_CONTEXT "root certificate"

/* The key is NULL if it was wrapped under another master key. */
static struct issuer root;
static char *root_pem;

static void make_root(struct db *db) {
    AUTO_KEY EVP_PKEY *key = certificate_key_new();
    AUTO_X509 X509 *certificate = certificate_for_root(key);
    AUTO_BYTES struct bytes der = certificate_to_der(certificate);
    uint8_t *plain = NULL;
    int size = i2d_PrivateKey(key, &plain);
    AUTO_BYTES struct bytes wrapped = master_wrap(KEY_CONTEXT, (struct bytes){checked(plain), size});
    OPENSSL_clear_free(plain, size);
    db_exec(db, "INSERT INTO authority (certificate, wrapped_key) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            DB_BYTES(der.data, der.size), DB_BYTES(wrapped.data, wrapped.size));
}

void authority_load(struct db *db, void *unused) {
    make_root(db);
    AUTO_ROWS PGresult *rows = db_query(db, "SELECT certificate, wrapped_key FROM authority");
    AUTO_BYTES struct bytes der = row_bytes(FIRST_ROW(rows), "certificate");
    AUTO_BYTES struct bytes wrapped = row_bytes(FIRST_ROW(rows), "wrapped_key");
    AUTO(bytes_wipe) struct bytes plain = {0};
    X509_free(TAKE_AS(root.certificate, certificate_from_der(der.data, der.size)));
    if (!root.certificate) {
        db_fail(db, &(struct error){-EBADMSG, "the root certificate is damaged"});
        return;
    }
    free(TAKE_AS(root_pem, certificate_to_pem(root.certificate)));
    const uint8_t *at = master_unwrap(KEY_CONTEXT, wrapped, &plain) ? plain.data : NULL;
    EVP_PKEY_free(TAKE_AS(root.key, at ? d2i_PrivateKey(EVP_PKEY_EC, NULL, &at, (long)plain.size) : NULL));
}

static int certify(struct db *db, struct request *request, struct error *err) {
    const Berth__Certify *asked = request->message;
    AUTO_KEY EVP_PKEY *key = public_key_from_der(asked->public_key.data, asked->public_key.len);
    if (!key || !id_valid(asked->sandbox_id, "sbx_"))
        return error_set(err, ERR_INVALID_REQUEST, "the request is malformed");
    AUTO_ROWS PGresult *placed =
        db_query(db, "SELECT FROM sandboxes WHERE id = $1 AND node_id = $2 AND reserved",
                 DB_TEXT(asked->sandbox_id), DB_TEXT(request->sender.text));
    if (!row_exists(FIRST_ROW(placed)))
        return error_set(err, ERR_FORBIDDEN, "%s is not on node %s", asked->sandbox_id, request->sender.text);
    if (!root.key)
        return error_set(err, ERR_FORBIDDEN,
                         "the root certificate's key was wrapped under another master key");
    AUTO_X509 X509 *certificate = certificate_for_worker(root, key, asked->sandbox_id);
    AUTO_BYTES struct bytes der = certificate_to_der(certificate);
    Berth__Certified reply = BERTH__CERTIFIED__INIT;
    reply.certificate = pb_bytes(der.data, der.size);
    request->reply = pb_copy(&reply.base);
    return 0;
}

static void dispatch_root(void *ctx, const struct bus_message *message) {
    Berth__Certified reply = BERTH__CERTIFIED__INIT;
    reply.root_pem = root_pem;
    reply.seal_key = pb_bytes(master_seal_key()->public_key, SEAL_KEY_SIZE);
    (void)bus_publish(message->reply, NULL, &reply.base);
}

int authority_listen(struct error *err) {
    static const struct request_kind CERTIFY = {&berth__certify__descriptor, certify};
    return requests_serve(SUBJECT(SUBJECT_CERTIFY, "*"), &CERTIFY, err)
               ?: bus_subscribe(SUBJECT_ROOT, CREDENTIAL_GROUP, dispatch_root, NULL, err);
}
