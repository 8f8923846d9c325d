/* HashiCorp Vault: its KV version 2 engine for values, and its Transit engine for organizations' keys. */
#include "backends.h"
#include "base/fs.h"
#include "crypto/crypto.h"
#include "model/wire_error.h"
#include "remote.h"
#include "settings/settings.h"

#define KV_PATH(kind, ref)                                                                                   \
    PATH("%s/" kind "/berth/%s/%s", setting_text("credential.vault_kv_mount"), (ref).organization_id,        \
         (ref).id)
#define TRANSIT_PATH(verb, key) PATH("%s/" verb "/%s", setting_text("credential.vault_transit_mount"), key)

static struct remote server = {"Vault"};

static int check(struct error *err) {
    const char *url = setting_text("credential.vault_url");
    if ((!skip_prefix(url, "http://") && !skip_prefix(url, "https://")) ||
        !text_is(setting_text("credential.vault_token"), LOWER UPPER DIGITS "._-+/=", 1, 4096))
        return error_set(
            err, ERR_FAILED_PRECONDITION,
            "Vault needs the settings credential.vault_url, from http:// or https://, and credential.vault_token");
    return 0;
}

static int ask(struct remote_call *call, const char *method, const char *path, json_t *given,
               struct error *err) {
    AUTO_JSON json_t *body = given;
    if (check(err) < 0)
        return err->code = -EAGAIN;
    const char *base = setting_text("credential.vault_url"),
               *namespace = setting_text("credential.vault_namespace");
    AUTO_FREE char *url = xasprintf("%s%sv1/%s", base, base[strlen(base) - 1] == '/' ? "" : "/", path);
    *call = (struct remote_call){&server, method, url, .ca_file = setting_text("credential.vault_ca")};
    strings_add(&call->headers, "Content-Type: application/json");
    strings_add(&call->headers, "X-Vault-Token: %s", setting_text("credential.vault_token"));
    if (*namespace)
        strings_add(&call->headers, "X-Vault-Namespace: %s", namespace);
    int r = remote_perform(call, TAKE(body), err);
    call->url = NULL;
    if (r < 0 || call->status / 100 == 2)
        return r;
    const char *first = json_string_value(json_array_get(json_object_get(call->answer, "errors"), 0)) ?: "";
    /* Some come as a list of several, over several lines. */
    const char *cause = strstr(first, "\t* ") ? strstr(first, "\t* ") + 3 : first;
    bool refused = call->status == 400 || call->status == 403 || call->status == 404;
    return error_set(err, refused ? ERR_FORBIDDEN : -EAGAIN, "Vault answered %ld%s%.*s", call->status,
                     *cause ? ": " : "", (int)MIN(strcspn(cause, "\n"), 200), cause);
}

static const json_t *data_of(const json_t *object) {
    return json_object_get(object, "data");
}

static int put(struct db *db, struct secret_ref ref, struct bytes value, struct error *err) {
    AUTO_CALL call = {0};
    return ask(&call, "POST", KV_PATH("data", ref),
               json_pack("{s{ss%}}", "data", "value", value.data, value.size), err);
}

static int get(struct db *db, struct secret_ref ref, struct bytes *value, struct error *err) {
    AUTO_CALL call = {0};
    return ask(&call, "GET", KV_PATH("data", ref), NULL, err)
               ?: json_read_secret(data_of(data_of(call.answer)), "value", value, err);
}

static int remove_value(struct secret_ref ref, struct error *err) {
    AUTO_CALL call = {0};
    return ask(&call, "DELETE", KV_PATH("metadata", ref), NULL, err);
}

const struct vault hashicorp_vault = {"vault", check, put, get, remove_value};

/* Not every type of key takes associated data, so the context's hash goes before the plaintext. */
static int wrap(const char *key, const char *context, struct bytes in, struct bytes *out, struct error *err) {
    AUTO_CALL found = {0};
    AUTO_CALL call = {0};
    /* With a token that may create keys, encrypting would make a missing one. */
    if (ask(&found, "GET", TRANSIT_PATH("keys", key), NULL, err) < 0 && found.status != 403)
        return err->code;
    struct sha256 hash = sha256(context, strlen(context));
    AUTO(bytes_wipe) struct bytes plain = {xcalloc(sizeof hash + in.size, 1), sizeof hash + in.size};
    memcpy(mempcpy(plain.data, &hash, sizeof hash), in.data, in.size);
    return ask(&call, "POST", TRANSIT_PATH("encrypt", key),
               json_pack("{so}", "plaintext", json_base64(plain)), err)
               ?: json_read_secret(data_of(call.answer), "ciphertext", out, err);
}

/* Vault answers 403 also if Berth's own token has expired, which is no word of the key's owner. */
static int explain(const struct remote_call *refused, struct error *err) {
    AUTO_CALL call = {0};
    struct error doubt;
    if (refused->status == 403 && ask(&call, "GET", "auth/token/lookup-self", NULL, &doubt) < 0)
        return error_set(err, -EAGAIN, "credential.vault_token is not accepted: %s", doubt.message);
    return err->code;
}

static int unwrap(const char *key, const char *context, struct bytes in, struct bytes *out,
                  struct error *err) {
    AUTO_CALL call = {0};
    AUTO(bytes_wipe) struct bytes plain = {0};
    struct sha256 hash = sha256(context, strlen(context));
    if (ask(&call, "POST", TRANSIT_PATH("decrypt", key),
            json_pack("{so}", "ciphertext", json_lossy(in.data, in.size)), err) < 0 ||
        json_read_base64(data_of(call.answer), "plaintext", &plain, err) < 0)
        return explain(&call, err);
    if (plain.size < sizeof hash || memcmp(plain.data, &hash, sizeof hash) != 0)
        return error_set(err, ERR_FORBIDDEN, "what it decrypted is not this data key");
    *out =
        (struct bytes){xmemdup(plain.data + sizeof hash, plain.size - sizeof hash), plain.size - sizeof hash};
    return 0;
}

const struct key_holder hashicorp_transit = {"vault_transit", check, LOWER UPPER DIGITS "-_", wrap, unwrap};
