#include "client/client.h"

#include <stdarg.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "http/url.h"
#include "model/wire_error.h"

#define DEFAULT_URL "http://127.0.0.1:7780"
#define ENV_HINT "run: eval \"$(sudo berth env)\""

enum {
    ANSWER_MAX = 512 << 20,
    CONNECT_S = 10,
    /* The server speaks at least every 15 s on a stream, and answers a call within 120 s. */
    CALL_S = 150,
    /* Long enough for a service to be restarted. */
    RETRY_FOR_MS = 3000,
    RETRY_PAUSE_US = 100000,
    PROGRESS_MS = 10000,
    REFUSALS_SHOWN = 5,
};

struct client_options client_options;

static const char *base_url(void) {
    const char *url = client_options.socket ? "http://localhost:80" : getenv("BERTH_URL");
    return url && *url ? url : DEFAULT_URL;
}

static size_t collect(char *data, size_t unit, size_t size, void *arg) {
    struct evbuffer *answer = ((struct request *)arg)->answer;
    return evbuffer_get_length(answer) + size <= ANSWER_MAX && evbuffer_add(answer, data, size) == 0 ? size
                                                                                                     : 0;
}

void request_add_header(struct request *request, const char *format, ...) {
    AUTO_FREE char *line = NULL;
    va_list args;
    va_start(args, format);
    if (vasprintf(&line, format, args) < 0)
        line = checked(NULL);
    va_end(args);
    request->headers = checked(curl_slist_append(request->headers, line));
    (void)curl_easy_setopt(request->curl, CURLOPT_HTTPHEADER, request->headers);
}

int request_prepare(struct request *request, const char *method, const char *path, const json_t *body,
                    struct error *err) {
    const char *key = client_options.key ?: getenv("BERTH_API_KEY") ?: "", *base = base_url();
    if (!*key)
        return error_set(err, ERR_UNAUTHORIZED, "BERTH_API_KEY is not set; " ENV_HINT);
    if (!text_is(key, LOWER UPPER DIGITS "_", 1, 256))
        return error_set(err, ERR_UNAUTHORIZED, "BERTH_API_KEY has a space, a quote or a line end in it");
    CURL *curl = request->curl = request->curl ?: checked(curl_easy_init());
    curl_easy_reset(curl);
    curl_slist_free_all(TAKE(request->headers));
    request->answer = request->answer ?: checked(evbuffer_new());
    (void)evbuffer_drain(request->answer, evbuffer_get_length(request->answer));
    request->failure[0] = '\0';

    AUTO_FREE char *url =
        xasprintf("%.*s%s", (int)(strlen(base) - (base[strlen(base) - 1] == '/')), base, path);
    (void)curl_easy_setopt(curl, CURLOPT_URL, url);
    (void)curl_easy_setopt(curl, CURLOPT_ABSTRACT_UNIX_SOCKET, client_options.socket);
    (void)curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    (void)curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    (void)curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    (void)curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_S);
    (void)curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L * 1024);
    (void)curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, request->failure);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, request);
    const char *roots = getenv("BERTH_CA_FILE");
    if (roots && *roots)
        (void)curl_easy_setopt(curl, CURLOPT_CAINFO, roots);
    /* A company's proxy cannot reach this machine's loopback, and should not see its key. */
    if (strstr(url, "://127.") || strstr(url, "://localhost:") || strstr(url, "://[::1]"))
        (void)curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    request_add_header(request, "Authorization: Bearer %s", key);
    if (body) {
        AUTO_FREE char *text = json_line(body);
        (void)curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, text);
        request_add_header(request, "Content-Type: application/json");
    }
    return 0;
}

static long status_of(const struct request *request) {
    long status = 0;
    (void)curl_easy_getinfo(request->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

bool request_succeeded(const struct request *request) {
    return status_of(request) / 100 == 2;
}

int request_result(struct request *request, CURLcode code, json_t **out, struct error *err) {
    const char *why = *request->failure ? request->failure : curl_easy_strerror(code);
    if (code == CURLE_COULDNT_CONNECT)
        return error_set(err, ERR_UNREACHABLE,
                         "nothing answers at %s; start Berth with `sudo berth up --detach`, or set BERTH_URL",
                         base_url());
    if (code != CURLE_OK && (request_succeeded(request) || status_of(request) < 400))
        return error_set(err,
                         code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
                                 code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL
                             ? -EINVAL
                             : ERR_UNREACHABLE,
                         "%s: %s", base_url(), why);
    size_t size = evbuffer_get_length(request->answer);
    AUTO_JSON json_t *answer =
        size ? json_loadb((const char *)evbuffer_pullup(request->answer, -1), size, JSON_ALLOW_NUL, NULL)
             : NULL;
    if (!request_succeeded(request) && json_object_get(answer, "message"))
        return error_of_code(err, json_member_text(answer, "code"), json_member_text(answer, "message"));
    if (!request_succeeded(request) || (out && !answer))
        return error_set(err, status_of(request) >= 502 ? ERR_UNREACHABLE : -EPROTO,
                         "%s answered %ld, and not as Berth does", base_url(), status_of(request));
    if (out)
        *out = TAKE(answer);
    return 0;
}

void request_set_upload(struct request *request, curl_read_callback read, void *ctx, int64_t size) {
    (void)curl_easy_setopt(request->curl, CURLOPT_UPLOAD, 1L);
    (void)curl_easy_setopt(request->curl, CURLOPT_READFUNCTION, read);
    (void)curl_easy_setopt(request->curl, CURLOPT_READDATA, ctx);
    (void)curl_easy_setopt(request->curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)size);
}

struct streaming {
    struct request *request;
    answer_fn *take;
    void *ctx;
    struct error *err;
    int outcome;
};

static size_t pass_on(char *data, size_t unit, size_t size, void *arg) {
    struct streaming *streaming = arg;
    if (!request_succeeded(streaming->request))
        return collect(data, unit, size, streaming->request);
    streaming->outcome = streaming->take(streaming->ctx, data, size, streaming->err);
    return streaming->outcome ? 0 : size;
}

int request_stream(struct request *request, answer_fn *take, void *ctx, struct error *err) {
    struct streaming streaming = {request, take, ctx, err};
    (void)curl_easy_setopt(request->curl, CURLOPT_WRITEFUNCTION, pass_on);
    (void)curl_easy_setopt(request->curl, CURLOPT_WRITEDATA, &streaming);
    CURLcode code = curl_easy_perform(request->curl);
    return streaming.outcome ?: request_result(request, code, NULL, err);
}

void request_done(struct request *request) {
    curl_easy_cleanup(request->curl);
    curl_slist_free_all(request->headers);
    if (request->answer)
        evbuffer_free(request->answer);
    *request = (struct request){0};
}

int api(const char *method, const char *path, const json_t *body, json_t **out, struct error *err) {
    static struct request request;
    struct id key = id_new("cli_");
    for (int64_t first_failure = 0;; (void)usleep(RETRY_PAUSE_US)) {
        if (request_prepare(&request, method, path, body, err) < 0)
            return err->code;
        (void)curl_easy_setopt(request.curl, CURLOPT_TIMEOUT, (long)CALL_S);
        request_add_header(&request, "Prefer: wait=1");
        /* Steering a command goes without the key, which costs two commits. */
        if (streq(method, "POST") && !strstr(path, "/processes/"))
            request_add_header(&request, "Idempotency-Key: %s", key.text);
        int r = request_result(&request, curl_easy_perform(request.curl), out, err);
        curl_off_t retry_after_s = 0;
        (void)curl_easy_getinfo(request.curl, CURLINFO_RETRY_AFTER, &retry_after_s);
        first_failure = first_failure ?: clock_monotonic_ms();
        if ((r != ERR_UNREACHABLE && r != ERR_SERVICE_UNAVAILABLE && r != ERR_RATE_LIMITED) ||
            clock_monotonic_ms() - first_failure > RETRY_FOR_MS || retry_after_s > RETRY_FOR_MS / SECOND_MS)
            return r;
    }
}

int api_operate(const char *method, const char *path, const json_t *body, json_t **out, struct error *err) {
    return api(method, path, body, out, err) ?: api_await(*out, err);
}

int api_await(json_t *accepted, struct error *err) {
    for (int64_t began_at = clock_monotonic_ms(), note_after_ms = 0;;) {
        const json_t *operation = json_object_get(accepted, "operation");
        const char *state = json_member_text(operation, "state");
        if (streq(state, "succeeded"))
            return 0;
        if (!streq(state, "running") && !streq(state, "queued"))
            return error_of_code(err, json_member_text(operation, "terminal_error_code"),
                                 json_member_text(operation, "terminal_error"));
        int64_t waited_ms = clock_monotonic_ms() - began_at;
        if (waited_ms >= note_after_ms && client_options.progress &&
            !*json_member_text(operation, "pull_id")) {
            client_options.progress("%s of %s is still %s after %jd s", json_member_text(operation, "kind"),
                                    json_member_text(accepted, "sandbox_id"), state,
                                    (intmax_t)(waited_ms / SECOND_MS + 1));
            note_after_ms = waited_ms + PROGRESS_MS;
        }
        json_t *latest;
        if (api("GET", PATH("/v1/operations/%s", json_member_text(accepted, "operation_id")), NULL, &latest,
                err) < 0)
            return err->code;
        (void)json_object_set_new(accepted, "operation", latest);
    }
}

int api_list(const char *path, json_t **out, struct error *err) {
    AUTO_JSON json_t *items = json_array();
    AUTO_FREE char *cursor = xstrdup("");
    do {
        AUTO_JSON json_t *page = NULL;
        AUTO_FREE char *url = xasprintf("%s&limit=1000&cursor=%s", path, cursor);
        if (api("GET", url, NULL, &page, err) < 0)
            return err->code;
        (void)json_array_extend(items, json_object_get(page, "data"));
        free(cursor);
        cursor = url_encode(json_member_text(page, "next_cursor"));
    } while (*cursor);
    *out = TAKE(items);
    return 0;
}

json_t *sandbox_refusals(const char *sandbox_id) {
    AUTO_JSON json_t *page = NULL;
    json_t *first = json_object(), *decision;
    size_t index;
    (void)api("GET", PATH("/v1/sandboxes/%s/egress-log?decision=deny", sandbox_id), NULL, &page,
              &(struct error){0});
    json_array_foreach (json_object_get(page, "data"), index, decision)
        if (!json_object_get(first, json_member_text(decision, "host")) &&
            json_object_size(first) < REFUSALS_SHOWN)
            (void)json_object_set(first, json_member_text(decision, "host"), decision);
    return first;
}
