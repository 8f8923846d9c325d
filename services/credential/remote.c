#include "remote.h"

#include <curl/curl.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "crypto/crypto.h"
#include "settings/settings.h"

DEFINE_CLEANUP(struct curl_slist, curl_slist_free_all)

enum {
    /* Well within the time that a transaction may be idle. */
    TIMEOUT_MS = 4000,
    REST_MS = 1000,
    ANSWER_MAX = 128 * 1024
};

int remote_prepare(struct error *err) {
    json_wipe_on_free();
    /* libcurl reads it only for a request. */
    AUTO_BYTES struct bytes roots = {0};
    if (setting_read_file("credential.vault_ca", &roots, err) < 0)
        return err->code;
    return curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? 0
                                                             : error_set(err, -EIO, "cannot start libcurl");
}

void remote_call_done(struct remote_call *call) {
    strings_done(&call->headers);
    json_decref(TAKE(call->answer));
}

static size_t on_data(char *data, size_t unit, size_t size, void *arg) {
    struct bytes *answer = arg;
    if (answer->size + size > ANSWER_MAX)
        return 0;
    memcpy(answer->data + answer->size, data, size);
    answer->size += size;
    return size;
}

static void sign(CURL *curl, const char *service) {
    AUTO_FREE char *scheme = xasprintf("aws:amz:%s:%s", setting_text("credential.aws_region"), service);
    (void)curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, scheme);
    (void)curl_easy_setopt(curl, CURLOPT_USERNAME, setting_text("credential.aws_access_key"));
    (void)curl_easy_setopt(curl, CURLOPT_PASSWORD, setting_text("credential.aws_secret_key"));
}

int remote_perform(struct remote_call *call, json_t *given, struct error *err) {
    static _Thread_local CURL *curl;
    AUTO_JSON json_t *body = given;
    int64_t silent_at = call->remote->silent_at;
    /* Or one dead server would hold every worker, and with them the organizations that do not use it. So one
     * tries again at a time. */
    int64_t now = clock_monotonic_ms();
    if (silent_at &&
        (now - silent_at < REST_MS ||
         !atomic_compare_exchange_strong(&call->remote->silent_at, &silent_at, now + TIMEOUT_MS)))
        return error_set(err, -EAGAIN, "%s does not answer", call->remote->name);
    AUTO(curl_slist_free_all_at) struct curl_slist *headers = NULL;
    for (size_t i = 0; i < call->headers.count; i++)
        headers = checked(curl_slist_append(headers, call->headers.items[i]));
    AUTO(bytes_wipe) struct bytes answer = {xcalloc(ANSWER_MAX, 1)};
    AUTO(bytes_wipe) struct bytes text = {(uint8_t *)(body ? json_line(body) : NULL)};
    text.size = body ? strlen((char *)text.data) : 0;

    curl = curl ?: checked(curl_easy_init());
    (void)curl_easy_setopt(curl, CURLOPT_URL, call->url);
    (void)curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    (void)curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    (void)curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    (void)curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)TIMEOUT_MS);
    (void)curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, &answer);
    if (body)
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDS, text.data);
    if (call->aws_service)
        sign(curl, call->aws_service);
    if (call->ca_file && *call->ca_file)
        (void)curl_easy_setopt(curl, CURLOPT_CAINFO, call->ca_file);
    CURLcode code = curl_easy_perform(curl);
    (void)curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &call->status);
    curl_easy_reset(curl);
    call->remote->silent_at = code == CURLE_OPERATION_TIMEDOUT ? clock_monotonic_ms() : 0;
    if (code != CURLE_OK)
        return error_set(err, -EAGAIN, "%s does not answer: %s", call->remote->name,
                         curl_easy_strerror(code));
    call->answer = json_loadb((const char *)answer.data, answer.size, 0, NULL);
    return 0;
}

json_t *json_base64(struct bytes data) {
    AUTO(bytes_wipe)
    struct bytes text = {(uint8_t *)base64_encode(data.data, data.size), BASE64_SIZE(data.size)};
    return json_string((const char *)text.data);
}

int json_read_secret(const json_t *object, const char *key, struct bytes *out, struct error *err) {
    const char *text = json_member_text(object, key);
    if (!*text)
        return error_set(err, -EAGAIN, "the answer has no %s", key);
    *out = (struct bytes){(uint8_t *)xstrdup(text), strlen(text)};
    return 0;
}

int json_read_base64(const json_t *object, const char *key, struct bytes *out, struct error *err) {
    const char *text = json_member_text(object, key);
    return *text && base64_decode(text, strlen(text), out)
               ? 0
               : error_set(err, -EAGAIN, "the answer has no %s", key);
}
