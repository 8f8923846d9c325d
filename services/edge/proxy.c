#include "proxy.h"

#include "guest.h"
#include "port_headers.h"
#include "tunnel.h"

/* How long a server may think before its response begins. */
enum {
    RESPONSE_MS = 600000
};

struct proxy {
    /* The request, as the guest is to get it. */
    struct evbuffer *outgoing;
    bool body_queued;
    struct http_response response;
};

static void proxy_done(void *arg) {
    struct proxy *proxy = arg;
    evbuffer_free(proxy->outgoing);
    http_response_done(&proxy->response);
}

static void fail_upstream(struct call *call, const char *why) {
    struct error err;
    error_set(&err, ERR_SERVICE_UNAVAILABLE, "port %d of the sandbox gave no HTTP response: %s", call->port,
              why);
    tunnel_fail(call, &err);
}

static void on_no_response(void *call) {
    fail_upstream(call, "it took more than 10 minutes");
}

/* The request's end is never passed on as the connection's: many servers would take it for the client's
 * leaving. */
static void send_more(struct call *call) {
    struct proxy *proxy = call->state;
    struct http_request *http = call->http;
    size_t size = evbuffer_get_length(http->body);
    if (!proxy->body_queued && evbuffer_get_length(proxy->outgoing) < HTTP_BUFFER_FULL) {
        bool chunked = http->content_length < 0;
        if (chunked && size > 0)
            (void)evbuffer_add_printf(proxy->outgoing, "%zx\r\n", size);
        (void)evbuffer_add_buffer(proxy->outgoing, http->body);
        (void)evbuffer_add_printf(proxy->outgoing, "%s%s", chunked && size > 0 ? "\r\n" : "",
                                  chunked && http->body_complete ? "0\r\n\r\n" : "");
        proxy->body_queued = http->body_complete;
        http_read_more(http);
        if (!http->responding)
            watch_after(&call->timer, RESPONSE_MS, on_no_response, call);
    }
    (void)guest_send_buffer(call, proxy->outgoing, false);
    if (!proxy->body_queued && evbuffer_get_length(proxy->outgoing) == 0 &&
        (evbuffer_get_length(http->body) > 0 || http->body_complete))
        send_more(call);
}

static void on_body(void *call) {
    send_more(call);
}

static bool is_event_stream(const struct http_response *response) {
    static const char TYPE[] = "text/event-stream";
    for (size_t i = 0; i < response->header_count; i++)
        if (strcasecmp(response->headers[i].name, "Content-Type") == 0)
            return strncasecmp(response->headers[i].value, TYPE, strlen(TYPE)) == 0;
    return false;
}

static void relay_response(struct call *call) {
    struct http_response *response = &((struct proxy *)call->state)->response;
    struct http_request *http = call->http;
    if (!http->responding) {
        if (response->status == 101 && !port_upgrade(call)) {
            fail_upstream(call, "it switched protocols unasked");
            return;
        }
        port_add_response_headers(call, response);
        if (response->status == 101) {
            tunnel_begin(call, "websocket", response->body);
            return;
        }
        watch_stop(&call->timer);
        call->listens = is_event_stream(response);
        http_begin(http, response->status, NULL, response->content_length);
        http->on_drained = guest_release;
    }
    size_t size = evbuffer_get_length(response->body);
    http_write(http, evbuffer_pullup(response->body, -1), size);
    (void)evbuffer_drain(response->body, size);
    if (response->complete)
        call_end_response(call);
    else
        stream_hold(call->stream, http_output_full(http));
}

static void on_response(struct call *call, const Berth__Guest__Response *message) {
    struct http_response *response = &((struct proxy *)call->state)->response;
    struct error err;
    if (message->kind_case == BERTH__GUEST__RESPONSE__KIND_CONNECTED)
        return;
    if (message->kind_case != BERTH__GUEST__RESPONSE__KIND_DATA)
        guest_misbehaved(call);
    else if (http_response_feed(response, message->data->bytes.data, message->data->bytes.len, &err) < 0 ||
             (message->data->last && http_response_finish(response, &err) < 0))
        fail_upstream(call, err.message);
    else if (response->has_head)
        relay_response(call);
}

void serve_proxy(struct call *call) {
    static const struct guest_handler HANDLER = {on_response, send_more, tunnel_fail};
    struct http_request *http = call->http;
    if (streq(http->method, "CONNECT")) {
        call_failf(call, ERR_INVALID_REQUEST, "CONNECT is not passed on; use the port's :connect");
        return;
    }
    /* Without the slash, a page's relative links would lead out of the port's path. */
    if (!*call->path_rest && streq(http->method, "GET") &&
        strstr(http_header(http, "Accept") ?: "", "text/html")) {
        http_add_header(http, "Location", "%s/%s%s", http->path, *http->query ? "?" : "", http->query);
        http_begin(http, 307, NULL, 0);
        call_end_response(call);
        return;
    }
    struct proxy *proxy = call_state(call, sizeof *proxy, proxy_done);
    proxy->outgoing = checked(evbuffer_new());
    http_response_start(&proxy->response, streq(http->method, "HEAD"));
    port_write_request_head(call, proxy->outgoing);
    tunnel_dial(call, &HANDLER);
    http->on_body = on_body;
    send_more(call);
}
