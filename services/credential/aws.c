/* AWS: Secrets Manager for values, and KMS for organizations' keys. */
#include "backends.h"
#include "base/fs.h"
#include "crypto/crypto.h"
#include "model/wire_error.h"
#include "remote.h"
#include "settings/settings.h"

#define SECRET_NAME(ref) PATH("berth/%s/%s", (ref).organization_id, (ref).id)

struct service {
    struct remote remote;
    /* As it is in host names and signatures, and in X-Amz-Target. */
    const char *name, *target;
};
static struct service secrets = {{"AWS Secrets Manager"}, "secretsmanager", "secretsmanager"},
                      kms = {{"AWS KMS"}, "kms", "TrentService"};

static int check(struct error *err) {
    if (!*setting_text("credential.aws_access_key") || !*setting_text("credential.aws_secret_key") ||
        !text_is(setting_text("credential.aws_region"), LOWER DIGITS "-", 1, 63))
        return error_set(
            err, ERR_FAILED_PRECONDITION,
            "AWS needs the settings credential.aws_access_key, credential.aws_secret_key and credential.aws_region");
    return 0;
}

/* Without the namespace that some come with. */
static const char *error_type(const struct remote_call *call) {
    const char *type = json_member_text(call->answer, "__type");
    return strchr(type, '#') ? strchr(type, '#') + 1 : type;
}

/* Throttling, and Berth's own access key being wrong, are answered with 400 too. */
static bool is_refusal(const char *type) {
    static const char *const TYPES[] = {"AccessDeniedException",    "DisabledException",
                                        "IncorrectKeyException",    "InvalidCiphertextException",
                                        "InvalidKeyUsageException", "KMSInvalidStateException",
                                        "NotFoundException",        "DecryptionFailure",
                                        "InvalidRequestException",  "ResourceNotFoundException"};
    for (size_t i = 0; i < COUNT(TYPES); i++)
        if (streq(type, TYPES[i]))
            return true;
    return false;
}

static int ask(struct remote_call *call, struct service *service, const char *action, json_t *given,
               struct error *err) {
    AUTO_JSON json_t *body = given;
    if (check(err) < 0)
        return err->code = -EAGAIN;
    const char *endpoint = setting_text("credential.aws_endpoint");
    AUTO_FREE char *url = *endpoint ? xstrdup(endpoint)
                                    : xasprintf("https://%s.%s.amazonaws.com/", service->name,
                                                setting_text("credential.aws_region"));
    *call = (struct remote_call){&service->remote, "POST", url, .aws_service = service->name};
    strings_add(&call->headers, "Content-Type: application/x-amz-json-1.1");
    strings_add(&call->headers, "X-Amz-Target: %s.%s", service->target, action);
    int r = remote_perform(call, TAKE(body), err);
    call->url = NULL;
    if (r < 0 || call->status == 200)
        return r;
    return error_set(err, is_refusal(error_type(call)) ? ERR_FORBIDDEN : -EAGAIN, "%s answered %ld %.100s",
                     service->remote.name, call->status, error_type(call));
}

static int put(struct db *db, struct secret_ref ref, struct bytes value, struct error *err) {
    AUTO_CALL call = {0};
    return ask(&call, &secrets, "CreateSecret",
               json_pack("{ss ss ss%}", "Name", SECRET_NAME(ref), "ClientRequestToken",
                         sha256_to_hex(sha256(ref.id, strlen(ref.id))).text, "SecretString", value.data,
                         value.size),
               err);
}

static int get(struct db *db, struct secret_ref ref, struct bytes *value, struct error *err) {
    AUTO_CALL call = {0};
    return ask(&call, &secrets, "GetSecretValue", json_pack("{ss}", "SecretId", SECRET_NAME(ref)), err)
               ?: json_read_secret(call.answer, "SecretString", value, err);
}

static int remove_value(struct secret_ref ref, struct error *err) {
    AUTO_CALL call = {0};
    int r = ask(&call, &secrets, "DeleteSecret",
                json_pack("{ss sb}", "SecretId", SECRET_NAME(ref), "ForceDeleteWithoutRecovery", true), err);
    return streq(error_type(&call), "ResourceNotFoundException") ? 0 : r;
}

const struct vault aws_vault = {"aws", check, put, get, remove_value};

static int transform(const char *action, const char *from, const char *to, const char *key,
                     const char *context, struct bytes in, struct bytes *out, struct error *err) {
    AUTO_CALL call = {0};
    return ask(&call, &kms, action,
               json_pack("{ss so s{ss}}", "KeyId", key, from, json_base64(in), "EncryptionContext", "berth",
                         context),
               err)
               ?: json_read_base64(call.answer, to, out, err);
}

static int wrap(const char *key, const char *context, struct bytes in, struct bytes *out, struct error *err) {
    /* An alias that is moved to another key would leave the data keys unreadable. */
    if (strstr(key, "alias/"))
        return error_set(err, ERR_FORBIDDEN, "name a KMS key by its id or its ARN, not by an alias");
    return transform("Encrypt", "Plaintext", "CiphertextBlob", key, context, in, out, err);
}

static int unwrap(const char *key, const char *context, struct bytes in, struct bytes *out,
                  struct error *err) {
    return transform("Decrypt", "CiphertextBlob", "Plaintext", key, context, in, out, err);
}

const struct key_holder aws_kms = {"aws_kms", check, LOWER UPPER DIGITS "-_:/", wrap, unwrap};
