/* berth port-forward. Each connection gets a child process, and a connection to the API that has left HTTP.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/fs.h"
#include "base/sock.h"
#include "commands.h"
#include "http/response.h"

enum {
    FORWARDS_MAX = 32,
    CONNECTIONS_MAX = 256,
    ANSWER_MS = 120000,
    BUFFER_SIZE = 64 * 1024
};

struct relay {
    CURL *curl;
    int local, remote;
    /* What has been read from one side and not yet written to the other. */
    struct evbuffer *to_local, *to_remote;
    bool local_ended, remote_ended;
};

/* Both return false on an error. libcurl is in between for the sake of TLS. */
static bool remote_send(struct relay *relay) {
    size_t size = MIN(evbuffer_get_length(relay->to_remote), BUFFER_SIZE), sent = 0;
    CURLcode code =
        size ? curl_easy_send(relay->curl, evbuffer_pullup(relay->to_remote, (ev_ssize_t)size), size, &sent)
             : CURLE_OK;
    (void)evbuffer_drain(relay->to_remote, sent);
    return code == CURLE_OK || code == CURLE_AGAIN;
}

static bool remote_receive(struct relay *relay) {
    static uint8_t buffer[BUFFER_SIZE];
    while (!relay->remote_ended && evbuffer_get_length(relay->to_local) < BUFFER_SIZE) {
        size_t got = 0;
        CURLcode code = curl_easy_recv(relay->curl, buffer, sizeof buffer, &got);
        if (code != CURLE_OK)
            return code == CURLE_AGAIN;
        relay->remote_ended = got == 0;
        (void)evbuffer_add(relay->to_local, buffer, got);
    }
    return true;
}

static int await_upgrade(struct relay *relay, struct error *err) {
    AUTO(http_response_done) struct http_response response = {0};
    http_response_start(&response, false);
    while (!response.complete) {
        short events = evbuffer_get_length(relay->to_remote) ? POLLOUT : POLLIN;
        if (poll(&(struct pollfd){.fd = relay->remote, .events = events}, 1, ANSWER_MS) <= 0 ||
            !remote_send(relay) || !remote_receive(relay) || evbuffer_get_length(response.body) > MIB)
            return error_set(err, -EIO, "the server does not answer");
        size_t size = evbuffer_get_length(relay->to_local);
        if (http_response_feed(&response, evbuffer_pullup(relay->to_local, -1), size, err) < 0 ||
            (relay->remote_ended && http_response_finish(&response, err) < 0))
            return err->code;
        (void)evbuffer_drain(relay->to_local, size);
    }
    if (response.status == 101)
        return evbuffer_add_buffer(relay->to_local, response.body);
    AUTO_JSON json_t *refusal = json_loadb((const char *)evbuffer_pullup(response.body, -1),
                                           evbuffer_get_length(response.body), 0, NULL);
    return error_set(err, -EIO, "%s (HTTP %d)", json_member_text(refusal, "message"), response.status);
}

static int connect_remote(struct relay *relay, const char *path, struct error *err) {
    static struct request request;
    if (request_prepare(&request, "POST", path, NULL, err) < 0)
        return err->code;
    relay->curl = request.curl;
    (void)curl_easy_setopt(request.curl, CURLOPT_CONNECT_ONLY, 1L);
    (void)curl_easy_setopt(request.curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
    (void)curl_easy_setopt(request.curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    CURLcode code = curl_easy_perform(request.curl);
    if (code != CURLE_OK)
        return request_result(&request, code, NULL, err);
    const char *url = "";
    (void)curl_easy_getinfo(request.curl, CURLINFO_ACTIVESOCKET, &relay->remote);
    (void)curl_easy_getinfo(request.curl, CURLINFO_EFFECTIVE_URL, &url);
    const char *host = strstr(url, "://") + 3, *target = strchr(host, '/');
    (void)evbuffer_add_printf(
        relay->to_remote,
        "POST %s HTTP/1.1\r\nHost: %.*s\r\n%s\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n", target,
        (int)(target - host), host, request.headers->data);
    return await_upgrade(relay, err);
}

/* Until both directions have ended. False if either side broke off. */
static bool relay_bytes(struct relay *relay) {
    bool told_local = false, told_remote = false;
    while (!told_local || !told_remote) {
        if (!relay->local_ended && evbuffer_get_length(relay->to_remote) < BUFFER_SIZE) {
            int got = evbuffer_read(relay->to_remote, relay->local, BUFFER_SIZE);
            relay->local_ended = got == 0;
            if (got < 0 && errno != EAGAIN)
                return false;
        }
        if (!remote_send(relay) || !remote_receive(relay) ||
            (evbuffer_get_length(relay->to_local) && evbuffer_write(relay->to_local, relay->local) < 0 &&
             errno != EAGAIN))
            return false;
        size_t for_local = evbuffer_get_length(relay->to_local),
               for_remote = evbuffer_get_length(relay->to_remote);
        if (relay->local_ended && !for_remote && !TAKE_AS(told_remote, true))
            (void)shutdown(relay->remote, SHUT_WR);
        if (relay->remote_ended && !for_local && !TAKE_AS(told_local, true))
            (void)shutdown(relay->local, SHUT_WR);

        struct pollfd waits[] = {
            {relay->local, (short)((!relay->local_ended && for_remote < BUFFER_SIZE ? POLLIN : 0) |
                                   (for_local ? POLLOUT : 0))},
            {relay->remote, (short)((!relay->remote_ended && for_local < BUFFER_SIZE ? POLLIN : 0) |
                                    (for_remote ? POLLOUT : 0))}};
        for (size_t i = 0; i < COUNT(waits); i++)
            waits[i].fd = waits[i].events ? waits[i].fd : -1;
        /* A connection may rest for as long as its two ends like. */
        if (waits[0].events || waits[1].events)
            (void)poll(waits, COUNT(waits), -1);
    }
    return true;
}

static _Noreturn void serve_connection(int local, const char *path) {
    struct relay relay = {
        .local = local, .to_local = checked(evbuffer_new()), .to_remote = checked(evbuffer_new())};
    struct error err;
    (void)prctl(PR_SET_PDEATHSIG, SIGTERM);
    (void)setsockopt(local, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int r = connect_remote(&relay, path, &err);
    if (r < 0)
        cli_note("%s", err.message);
    if (r < 0 || !relay_bytes(&relay))
        (void)setsockopt(local, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    _exit(0);
}

/* "PORT", or "LOCAL:PORT" where LOCAL may be empty or 0 for any. */
static int listen_for(const char *word, const char *address, int64_t *remote_port, struct error *err) {
    const char *colon = strchr(word, ':');
    AUTO_FREE char *local = xmemdup(word, colon ? (size_t)(colon - word) : strlen(word));
    if (!text_to_int(colon ? colon + 1 : word, 1, 65535, remote_port) ||
        (*local && !text_to_int(local, 0, 65535, &(int64_t){0})))
        return error_set(err, -EINVAL, "\"%s\" is not PORT or LOCAL:PORT", word);
    int fd = sock_listen_tcp(PATH("%s:%s", address, *local ? local : "0"), err);
    if (fd >= 0)
        printf("Forwarding %s:%d to port %jd\n", address, sock_port(fd), (intmax_t)*remote_port);
    return fd;
}

static int port_forward(const struct arguments *arguments, struct error *err) {
    struct id id;
    AUTO_JSON json_t *sandbox = NULL;
    if (sandbox_resolve(arguments->words.items[0], &id, err) < 0 ||
        api("GET", PATH("/v1/sandboxes/%s", id.text), NULL, &sandbox, err) < 0)
        return err->code;
    struct pollfd listeners[FORWARDS_MAX];
    int64_t ports[FORWARDS_MAX];
    size_t count = arguments->words.count - 1, connections = 0;
    for (size_t i = 0; i < count; i++) {
        listeners[i] =
            (struct pollfd){listen_for(arguments->words.items[i + 1],
                                       option(arguments, "address") ?: "127.0.0.1", &ports[i], err),
                            POLLIN};
        if (listeners[i].fd < 0)
            return err->code;
    }
    (void)fflush(stdout);

    while (poll(listeners, count, -1) >= 0 || errno == EINTR) {
        while (waitpid(-1, NULL, WNOHANG) > 0)
            connections--;
        for (size_t i = 0; i < count; i++) {
            AUTO_CLOSE int fd = accept4(listeners[i].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
            if (fd >= 0 && connections >= CONNECTIONS_MAX)
                cli_note("refused a connection: %d are open", CONNECTIONS_MAX);
            pid_t child = fd >= 0 && connections < CONNECTIONS_MAX ? fork() : -1;
            if (child == 0)
                serve_connection(fd, PATH("/v1/sandboxes/%s/ports/%jd:connect", id.text, (intmax_t)ports[i]));
            connections += child > 0;
        }
    }
    return error_errno(err, "cannot wait for connections");
}

const struct command command_port_forward = {
    .name = "port-forward",
    .usage = "[--address HOST] SANDBOX [LOCAL:]PORT...",
    .summary = "Forward local TCP ports into a sandbox, until Ctrl-C",
    .options = {{"address", 0, "HOST", "Listen here (127.0.0.1)"}},
    .min_words = 2,
    .max_words = 1 + FORWARDS_MAX,
    .run = port_forward,
};
