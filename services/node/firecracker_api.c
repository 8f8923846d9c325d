#include "firecracker_api.h"

#include "base/sock.h"
#include "http/response.h"

enum {
    BODY_MAX = 64 * 1024,
    /* A snapshot may write 256 GiB to the host's disk, however busy that is. */
    ANSWER_MS = 3600000
};

struct api {
    int fd;
    struct watch reading, deadline;
    /* The first is the one that has been sent. */
    json_t *requests;
    struct http_response response;
    size_t heard;
    done_fn *done;
    task_fn *closed;
    void *ctx;
};

static void on_broken(void *arg) {
    struct api *api = arg;
    watch_stop(&api->reading);
    watch_stop(&api->deadline);
    api->closed(api->ctx);
}

static const char *current_line(const struct api *api) {
    return json_string_value(json_array_get(json_array_get(api->requests, 0), 0));
}

static void send_first(struct api *api) {
    AUTO_FREE char *body = json_line(json_array_get(json_array_get(api->requests, 0), 1));
    AUTO_FREE char *text =
        xasprintf("%s HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
                  current_line(api), strlen(body), body);
    http_response_done(&api->response);
    http_response_start(&api->response, false);
    api->heard = 0;
    /* One short request always fits in the socket's buffer. */
    bool sent = sock_send(api->fd, text, strlen(text), NULL) == (ssize_t)strlen(text);
    watch_after(&api->deadline, sent ? ANSWER_MS : 0, on_broken, api);
}

static void on_answer(struct api *api) {
    struct error err = {0};
    if (api->response.status / 100 != 2) {
        struct evbuffer *text = api->response.body;
        AUTO_JSON json_t *body =
            json_loadb((const char *)evbuffer_pullup(text, -1) ?: "", evbuffer_get_length(text), 0, NULL);
        const char *fault = json_member_text(body, "fault_message");
        error_set(&err, strstr(fault, "(os error 28)") ? -ENOSPC : -EIO, "Firecracker: %s: %s",
                  current_line(api), fault);
    } else if (json_array_remove(api->requests, 0) == 0 && json_array_size(api->requests) > 0) {
        send_first(api);
        return;
    }
    watch_stop(&api->deadline);
    json_decref(TAKE(api->requests));
    TAKE(api->done)(api->ctx, err.code < 0 ? &err : NULL);
}

static void on_readable(void *arg) {
    struct api *api = arg;
    char data[4096];
    ssize_t got = recv(api->fd, data, sizeof data, 0);
    if (got < 0 && errno == EAGAIN)
        return;
    if (got <= 0 || !api->requests || (api->heard += got) > BODY_MAX ||
        http_response_feed(&api->response, data, got, &(struct error){0}) < 0)
        on_broken(api);
    else if (api->response.complete)
        on_answer(api);
}

struct api *api_new(int fd, task_fn *closed, void *ctx) {
    struct api *api = NEW(struct api);
    *api = (struct api){.fd = fd, .closed = closed, .ctx = ctx};
    http_response_start(&api->response, false);
    watch_fd(&api->reading, fd, EV_READ, on_readable, api);
    return api;
}

void api_free(struct api *api) {
    if (!api)
        return;
    watch_stop(&api->reading);
    watch_stop(&api->deadline);
    close_at(&api->fd);
    http_response_done(&api->response);
    json_decref(api->requests);
    free(api);
}

void api_run(struct api *api, json_t *requests, done_fn *done) {
    assert(!api->requests && json_array_size(requests) > 0);
    api->requests = requests;
    api->done = done;
    send_first(api);
}
