#include "s3_request.h"

#include <curl/curl.h>

#include "base/id.h"
#include "base/log.h"
#include "crypto/crypto.h"
#include "s3_keys.h"
#include "settings/settings.h"
#include "store.h"

enum {
    CONNECT_S = 10,
    /* A transfer fails once it has been slower than this for that long. */
    SLOW_BYTES_PER_S = 1024,
    SLOW_S = 30,
    FIRST_PAUSE_MS = 100,
    PAUSE_MAX_MS = 5000,
    DOCUMENT_MAX = 1 << 20,
};

static struct {
    char *url, *prefix, *signing;
} bucket;

DEFINE_CLEANUP(struct curl_slist, curl_slist_free_all)

int s3_open(const char *location, struct error *err) {
    const char *endpoint = setting_text("volume.s3_endpoint"), *region = setting_text("volume.s3_region");
    AUTO_FREE char *name = xmemdup(location, strcspn(location, "/"));
    const char *prefix = location + strlen(name);
    prefix += strspn(prefix, "/");
    if (!text_is(name, LOWER DIGITS ".-", 3, 63) || !text_is(prefix, LOWER UPPER DIGITS "._-/", 0, 512))
        return error_set(
            err, -EINVAL,
            "volume.store must be s3://BUCKET/PREFIX, with only letters, digits and \"._-/\" in the prefix");
    if (!text_is(region, LOWER UPPER DIGITS "-_", 1, 63))
        return error_set(err, -EINVAL, "volume.s3_region must be letters, digits and hyphens");
    if (*endpoint && !skip_prefix(endpoint, "http://") && !skip_prefix(endpoint, "https://"))
        return error_set(err, -EINVAL, "volume.s3_endpoint must begin with http:// or https://");
    if (s3_keys_check_settings(err) < 0)
        return err->code;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return error_set(err, -EIO, "cannot start libcurl");
    bucket.url = *endpoint
                     ? xasprintf("%s%s%s", endpoint, endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", name)
                     : xasprintf("https://s3.%s.amazonaws.com/%s", region, name);
    bucket.prefix = xasprintf("%s%s", prefix, *prefix && prefix[strlen(prefix) - 1] != '/' ? "/" : "");
    bucket.signing = xasprintf("aws:amz:%s:s3", region);
    return 0;
}

struct path s3_full_key(const char *key) {
    return path_of("%s%s", bucket.prefix, key);
}

char *xml_next(const char **at, const char *tag) {
    const char *start = *at ? strstr(*at, PATH("<%s>", tag)) : NULL;
    if (!start)
        return NULL;
    start += strlen(tag) + 2;
    *at = start + strcspn(start, "<");
    return xmemdup(start, *at - start);
}

struct attempt {
    struct s3_request *request;
    CURL *curl;
    /* 0 where the memory is the caller's. */
    size_t capacity;
    bool borrowed;
    /* The start of an answer that is a failure. */
    char refusal[2048];
    size_t refusal_size;
};

static long status_of(CURL *curl) {
    long status = 0;
    (void)curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_data(char *data, size_t unit, size_t size, void *arg) {
    struct attempt *attempt = arg;
    struct bytes *answer = &attempt->request->answer;
    if (status_of(attempt->curl) / 100 != 2) {
        size_t kept = MIN(size, sizeof attempt->refusal - 1 - attempt->refusal_size);
        memcpy(attempt->refusal + attempt->refusal_size, data, kept);
        attempt->refusal[attempt->refusal_size += kept] = '\0';
        return size;
    }
    if (answer->size + size > (attempt->request->limit ?: DOCUMENT_MAX))
        return 0;
    if (!attempt->borrowed && answer->size + size >= attempt->capacity)
        answer->data = xrealloc(answer->data, attempt->capacity = (answer->size + size) * 3 / 2 + 1, 1);
    memcpy(answer->data + answer->size, data, size);
    answer->size += size;
    if (!attempt->borrowed)
        answer->data[answer->size] = '\0';
    return size;
}

static int on_progress(void *ctx, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
    return store_check_wanted(&(struct error){0});
}

static void set_up(CURL *curl, const struct s3_request *request) {
    curl_easy_reset(curl);
    AUTO_FREE char *url =
        xasprintf("%s/%s%s%s", bucket.url, request->key ? s3_full_key(request->key).text : "",
                  request->query ? "?" : "", request->query ?: "");
    (void)curl_easy_setopt(curl, CURLOPT_URL, url);
    (void)curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    (void)curl_easy_setopt(curl, CURLOPT_NOBODY, (long)streq(request->method, "HEAD"));
    (void)curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, bucket.signing);
    (void)curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    (void)curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    (void)curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    (void)curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_S);
    (void)curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)SLOW_BYTES_PER_S);
    /* A server may say nothing while it puts the parts of a large object together. */
    (void)curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME,
                           (long)SLOW_S * (streq(request->method, "POST") ? 10 : 1));
    (void)curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L * 1024);
    (void)curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, 256L * 1024);
    (void)curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    (void)curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    if (*setting_text("volume.s3_ca"))
        (void)curl_easy_setopt(curl, CURLOPT_CAINFO, setting_text("volume.s3_ca"));
    if (request->body) {
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size);
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
    }
    if (request->range.size)
        (void)curl_easy_setopt(curl, CURLOPT_RANGE,
                               PATH("%ju-%ju", (uintmax_t)request->range.offset,
                                    (uintmax_t)(request->range.offset + request->range.size - 1)));
}

/* -EAGAIN if another try may succeed. */
static int judge(const struct attempt *attempt, CURLcode code, const char *failure, struct error *err) {
    const struct s3_request *request = attempt->request;
    long status = status_of(attempt->curl);
    if (code == CURLE_WRITE_ERROR)
        return error_set(err, -EFBIG, "the answer is larger than it may be");
    if (code != CURLE_OK)
        return error_set(err, code == CURLE_PEER_FAILED_VERIFICATION ? -EIO : -EAGAIN, "%s",
                         *failure ? failure : curl_easy_strerror(code));
    /* Completing an upload can fail after its 200 has been sent. */
    const char *document = streq(request->method, "POST") ? (const char *)request->answer.data : NULL;
    bool failed_late = document && strstr(document, "<Error>");
    if (status / 100 == 2 && !failed_late)
        return 0;
    const char *at = failed_late ? document : attempt->refusal;
    AUTO_FREE char *name = xml_next(&at, "Code");
    AUTO_FREE char *message = xml_next(&at, "Message");
    bool passing =
        failed_late || status >= 500 || status == 408 || status == 429 || streq(name ?: "", "RequestTimeout");
    bool missing = (status == 404 && !streq(name ?: "", "NoSuchBucket")) || status == 416;
    return error_set(err,
                     passing   ? -EAGAIN
                     : missing ? -ENOENT
                               : -EIO,
                     "%ld %.60s%s%.200s", status, name ?: "", message ? ": " : "", message ?: "");
}

static void read_headers(CURL *curl, struct s3_request *request) {
    struct curl_header *etag;
    curl_off_t length = 0;
    if (curl_easy_header(curl, "ETag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK)
        FORMAT(request->etag, "%s", etag->value);
    (void)curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    request->content_length = MAX(length, 0);
}

/* Between half and all of the pause, so that threads which failed together do not return together. */
static void back_off(int64_t ms) {
    uint16_t random;
    random_fill(&random, sizeof random);
    for (int64_t left = ms / 2 + random % (ms / 2); left > 0 && store_check_wanted(&(struct error){0}) == 0;
         left -= FIRST_PAUSE_MS)
        (void)usleep(MIN(left, FIRST_PAUSE_MS) * 1000);
}

static int try_once(struct attempt *attempt, const char *body_hash, struct error *err) {
    struct s3_request *request = attempt->request;
    CURL *curl = attempt->curl;
    AUTO(s3_keys_done) struct s3_keys keys = {0};
    if (s3_keys_get(&keys, err) < 0)
        return err->code;
    AUTO(curl_slist_free_all_at)
    struct curl_slist *headers =
        checked(curl_slist_append(NULL, PATH("x-amz-content-sha256: %s", body_hash)));
    AUTO_FREE char *token = xasprintf("x-amz-security-token: %s", keys.token);
    if (*keys.token)
        headers = checked(curl_slist_append(headers, token));
    if (request->body)
        headers = checked(curl_slist_append(headers, "Content-Type: application/octet-stream"));

    char failure[CURL_ERROR_SIZE] = "";
    set_up(curl, request);
    (void)curl_easy_setopt(curl, CURLOPT_USERNAME, keys.id);
    (void)curl_easy_setopt(curl, CURLOPT_PASSWORD, keys.secret);
    (void)curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, attempt);
    (void)curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, failure);
    if (!attempt->borrowed)
        bytes_done(&request->answer);
    request->answer.size = attempt->capacity = attempt->refusal_size = 0;
    attempt->refusal[0] = '\0';
    int r = judge(attempt, curl_easy_perform(curl), failure, err);
    (void)curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    if (r == 0)
        read_headers(curl, request);
    return r;
}

int s3_perform(struct s3_request *request, struct error *err) {
    static _Thread_local CURL *curl;
    curl = curl ?: checked(curl_easy_init());
    /* The server checks the body against this hash, so what it confirms is what was sent. */
    struct sha256_hex body_hash = sha256_to_hex(sha256(request->body ?: "", request->body_size));
    struct attempt attempt = {.request = request, .curl = curl, .borrowed = request->answer.data};
    int64_t pause_ms = FIRST_PAUSE_MS;
    for (int64_t left = setting_int("volume.s3_attempts") - 1;; left--) {
        int r = try_once(&attempt, body_hash.text, err);
        if (r == 0)
            return 0;
        if (store_check_wanted(err) < 0)
            return err->code;
        error_wrap(err, "the object store: %s %s", request->method, request->key ?: "of the bucket");
        if (r != -EAGAIN || left == 0)
            return r;
        log_debug("%s; trying again", err->message);
        back_off(pause_ms);
        pause_ms = MIN(pause_ms * 2, PAUSE_MAX_MS);
    }
}

void s3_request_done(struct s3_request *request) {
    bytes_done(&request->answer);
}
