#include "s3_keys.h"

#include <curl/curl.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/loop.h"
#include "crypto/crypto.h"
#include "settings/settings.h"
#include "json/json.h"

enum {
    ANSWER_MAX = 16384,
    ASK_S = 10,
    RETRY_US = 10000000
};

static struct {
    pthread_mutex_t lock;
    struct s3_keys keys;
    int64_t renew_at, expires_at;
} role = {PTHREAD_MUTEX_INITIALIZER};

DEFINE_CLEANUP(CURL, curl_easy_cleanup)
DEFINE_CLEANUP(struct curl_slist, curl_slist_free_all)

void s3_keys_done(struct s3_keys *keys) {
    free(TAKE(keys->id));
    free_wiping(TAKE(keys->secret));
    free_wiping(TAKE(keys->token));
}

int s3_keys_check_settings(struct error *err) {
    if (*setting_text("volume.s3_role_url") ||
        (*setting_text("volume.s3_access_key") && *setting_text("volume.s3_secret_key")))
        return 0;
    return error_set(
        err, -EINVAL,
        "an S3 store needs volume.s3_access_key and volume.s3_secret_key, or volume.s3_role_url");
}

static size_t on_data(char *data, size_t unit, size_t size, void *arg) {
    struct bytes *answer = arg;
    if (answer->size + size > ANSWER_MAX)
        return 0;
    memcpy(answer->data + answer->size, data, size);
    answer->size += size;
    return size;
}

static int ask(struct bytes *answer, struct error *err) {
    /* Read each time, since whoever provides it replaces it. */
    const char *file = setting_text("volume.s3_role_token_file");
    AUTO(bytes_wipe) struct bytes token = {0};
    if (*file && file_read(file, ANSWER_MAX, &token, err) < 0)
        return err->code;
    AUTO_FREE char *header = xasprintf("Authorization: %s", token.data ? text_trim((char *)token.data) : "");
    AUTO(curl_slist_free_all_at) struct curl_slist *headers = checked(curl_slist_append(NULL, header));
    AUTO(curl_easy_cleanup_at) CURL *curl = checked(curl_easy_init());
    char failure[CURL_ERROR_SIZE] = "";
    (void)curl_easy_setopt(curl, CURLOPT_URL, setting_text("volume.s3_role_url"));
    (void)curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    (void)curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    (void)curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)ASK_S);
    (void)curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, answer);
    (void)curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, failure);
    CURLcode code = curl_easy_perform(curl);
    (void)curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    return code == CURLE_OK ? 0
                            : error_set(err, -EAGAIN, "%s", *failure ? failure : curl_easy_strerror(code));
}

static int renew(struct error *err) {
    AUTO(bytes_wipe) struct bytes answer = {xcalloc(ANSWER_MAX + 1, 1)};
    if (ask(&answer, err) < 0)
        return err->code;
    AUTO_JSON json_t *given = json_loadb((const char *)answer.data, answer.size, 0, NULL);
    const char *id = json_member_text(given, "AccessKeyId"),
               *secret = json_member_text(given, "SecretAccessKey"),
               *token = json_member_text(given, "Token");
    int64_t expires_at, now = clock_now();
    if (!*id || !*secret || strpbrk(token, "\r\n") ||
        !clock_parse(json_member_text(given, "Expiration"), &expires_at) || expires_at < now)
        return error_set(
            err, -EAGAIN,
            "the answer needs AccessKeyId, SecretAccessKey, Token and an Expiration that is to come");
    s3_keys_done(&role.keys);
    role.keys = (struct s3_keys){xstrdup(id), xstrdup(secret), xstrdup(token)};
    role.expires_at = expires_at;
    role.renew_at = now + (expires_at - now) / 2;
    return 0;
}

int s3_keys_get(struct s3_keys *out, struct error *err) {
    if (!*setting_text("volume.s3_role_url")) {
        *out = (struct s3_keys){xstrdup(setting_text("volume.s3_access_key")),
                                xstrdup(setting_text("volume.s3_secret_key")), xstrdup("")};
        return 0;
    }
    (void)pthread_mutex_lock(&role.lock);
    int r = clock_now() < role.renew_at ? 0 : renew(err);
    if (r < 0)
        error_wrap(err, "volume.s3_role_url");
    if (r < 0 && clock_now() < role.expires_at) {
        log_warning("%s", err->message);
        role.renew_at = MIN(clock_now() + RETRY_US, role.expires_at);
        r = 0;
    }
    if (r == 0)
        *out = (struct s3_keys){xstrdup(role.keys.id), xstrdup(role.keys.secret), xstrdup(role.keys.token)};
    (void)pthread_mutex_unlock(&role.lock);
    return r;
}
