/* The whole HTTP server, over a socket pair. */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"
#include "http/url.h"
#include "http/websocket.h"

static void on_body(void *arg) {
    struct http_request *request = arg;
    (void)evbuffer_drain(request->body, SIZE_MAX);
    if (request->body_complete || http_client_gone(request))
        http_respond(request, 200, "text/plain", "ok", 2);
    else
        http_read_more(request);
}

static void on_request(struct http_request *request) {
    assert(*request->path == '/');
    /* The edge writes these out again for a server in the guest. */
    assert(!strpbrk(request->path, "\r\n ") && !strpbrk(request->query, "\r\n "));
    for (size_t i = 0; i < request->header_count; i++)
        assert(*request->headers[i].name && !strpbrk(request->headers[i].name, "\r\n: ") &&
               !strpbrk(request->headers[i].value, "\r\n"));
    AUTO(query_done) struct query query = {0};
    struct error err;
    if (query_parse(request->query, &query, &err) < 0) {
        http_abort(request);
    } else if (ws_accept(request, &err) == 0) {
        bufferevent_free(http_upgrade(request, "websocket"));
    } else if (query.count > 0) {
        http_begin(request, 200, NULL, -1);
        http_write(request, "early", 5);
        http_end(request);
    } else {
        request->ctx = request;
        request->on_body = request->on_gone = on_body;
        on_body(request);
    }
}

static void on_malformed(struct http_request *request, int status, const char *why) {
    http_respond(request, status, "text/plain", why, strlen(why));
}

static void turn(int client) {
    static char ignored[65536];
    (void)event_base_loop(loop_base(), EVLOOP_NONBLOCK);
    (void)!read(client, ignored, sizeof ignored);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct http_server server = {on_request, on_malformed, .max_connections = 1};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0 || signal(SIGPIPE, SIG_IGN) == SIG_ERR)
        abort();
    http_server_adopt(&server, ends[0]);
    size_t piece = take_piece_size(&data, &size);
    for (size_t at = 0; at < size; at += MIN(piece, size - at)) {
        (void)!write(ends[1], data + at, MIN(piece, size - at));
        turn(ends[1]);
    }
    close_at(&ends[1]);
    for (int turns = 0; turns == 0 || server.connection_count > 0; turns++) {
        assert(turns < 1000);
        turn(-1);
    }
    return 0;
}
