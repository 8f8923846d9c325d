#include "outside.h"

#include <curl/curl.h>
#include <netdb.h>
#include <resolv.h>

#include "base/clock.h"
#include "base/fs.h"
#include "host/reach.h"
#include "model/wire_error.h"
#include "report.h"
#include "settings/settings.h"
#include "json/network.h"

enum {
    REDIRECTS_MAX = 8,
    ATTEMPTS = 3,
    PAUSE_US = 500000,
    /* A caller may be waiting, so a longer Retry-After is passed on to it. */
    RETRY_AFTER_MAX_S = 10,
    PROGRESS_MS = 2000,
    CONNECT_S = 10,
    STALL_S = 60,
    ERROR_BODY_MAX = 65536
};

DEFINE_CLEANUP(CURL, curl_easy_cleanup)
DEFINE_CLEANUP(CURLU, curl_url_cleanup)
DEFINE_CLEANUP(struct curl_slist, curl_slist_free_all)
DEFINE_CLEANUP(struct addrinfo, freeaddrinfo)

struct origin {
    struct host host;
    int port;
    bool secure, trusted;
};

int outside_prepare(struct error *err) {
    struct host server;
    int port;
    /* glibc's look-ups on this thread then ask that server. */
    if (authority_parse(setting_text("gateway.resolver"), &server, &port) && server.is_address &&
        address_is_v4(server.address) && res_init() == 0) {
        _res.nscount = 1;
        _res.nsaddr_list[0] = address_with_port(server.address, port ?: NAMESERVER_PORT).v4;
    }
    return operator_policy_load(err) ?: reach_prepare(err);
}

static char *url_part(CURLU *url, CURLUPart which) {
    char *part = NULL;
    (void)curl_url_get(url, which, &part, CURLU_DEFAULT_PORT);
    char *copy = xstrdup(part ?: "");
    curl_free(part);
    return copy;
}

static int read_origin(const struct fetch *fetch, CURLU *url, const char *text, struct origin *out,
                       struct error *err) {
    bool parsed = curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK;
    AUTO_FREE char *scheme = url_part(url, CURLUPART_SCHEME);
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST);
    AUTO_FREE char *port = url_part(url, CURLUPART_PORT);
    out->secure = streq(scheme, "https");
    if (!parsed || (!out->secure && !streq(scheme, "http")) ||
        !authority_parse(PATH("%s:%s", host, port), &out->host, &out->port))
        return error_set(err, -EINVAL, "the registry names a URL that is malformed");
    struct host trusted;
    int trusted_port;
    out->trusted = authority_parse(fetch->trusted_host ?: "", &trusted, &trusted_port) &&
                   streq(trusted.text, out->host.text) &&
                   (trusted_port
                        ?: out->secure ? 443
                                       : 80) == out->port;
    return 0;
}

static int screen(const struct host *host, int port, struct error *err) {
    static const Berth__NetworkPolicy NONE = BERTH__NETWORK_POLICY__INIT;
    /* As for a connection that the gateway could not look into, which any deny rule of that host stops. */
    if (!rules_screen(rulebook_for(&NONE), (struct question){host, port, WAY_SEALED}).allowed)
        return error_set(err, ERR_FORBIDDEN, "the operator denies it");
    return host->is_address ? reach_check(host->address, port, err) : 0;
}

/* Gives the addresses as libcurl takes them, or NULL where the upstream proxy is to be asked. */
static int resolve(const struct origin *origin, char **out, struct error *err) {
    AUTO(freeaddrinfo_at) struct addrinfo *found = NULL;
    bool by_proxy = *setting_text("gateway.upstream_proxy");
    if (!origin->trusted && screen(&origin->host, origin->port, err) < 0)
        return err->code;
    int r = getaddrinfo(origin->host.text, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (r != 0)
        return by_proxy ? 0 : error_set(err, ERR_NOT_FOUND, "its name has no address: %s", gai_strerror(r));
    AUTO_FREE char *list = xstrdup("");
    for (const struct addrinfo *at = found; at; at = at->ai_next) {
        const union socket_address *raw = (const union socket_address *)at->ai_addr;
        struct address address;
        if (at->ai_family == AF_INET)
            address = address_from_v4(&((const struct sockaddr_in *)raw)->sin_addr);
        else
            memcpy(&address, &((const struct sockaddr_in6 *)raw)->sin6_addr, sizeof address);
        struct host peer = host_from_address(address);
        bool is_private = origin->trusted && reach_check(address, origin->port, &(struct error){0}) < 0;
        if (origin->trusted || screen(&peer, origin->port, err) == 0)
            free(TAKE_AS(list, xasprintf(address_is_v4(address) ? "%s,%s" : "%s,[%s]", list, peer.text)));
        else if (by_proxy)
            return err->code;
        by_proxy &= !reach_is_listed(address) && !is_private;
    }
    if (!*list)
        return err->code;
    *out = by_proxy ? NULL : xasprintf("pinned.invalid:%d:%s", origin->port, list + 1);
    return 0;
}

struct transfer {
    struct fetch *fetch;
    CURL *curl;
    struct error failure;
    int64_t reported_at;
};

static size_t on_body(char *data, size_t unit, size_t size, void *arg) {
    struct transfer *transfer = arg;
    struct fetch *fetch = transfer->fetch;
    (void)curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &fetch->status);
    uint64_t limit = fetch->status == 200 ? fetch->max_size : ERROR_BODY_MAX;
    if (fetch->body.size + size > limit)
        error_set(&transfer->failure, -EINVAL, "it sent more than %ju bytes", (uintmax_t)limit);
    if (clock_monotonic_ms() - transfer->reported_at >= PROGRESS_MS && fetch->body.size >= MIB) {
        transfer->reported_at = clock_monotonic_ms();
        report_note("downloaded %.1f of %.1f MiB", (double)fetch->body.size / MIB, (double)limit / MIB);
    }
    return transfer->failure.code || extent_append(&fetch->body, data, size, &transfer->failure) < 0 ? 0
                                                                                                     : size;
}

static void set_options(CURL *curl, bool direct) {
    (void)curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    (void)curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    (void)curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_S);
    (void)curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_S);
    (void)curl_easy_setopt(curl, CURLOPT_PROXY, direct ? "" : setting_text("gateway.upstream_proxy"));
    (void)curl_easy_setopt(curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    /* The system's roots are still found, in their directory. */
    if (*setting_text("gateway.upstream_ca"))
        (void)curl_easy_setopt(curl, CURLOPT_CAINFO, setting_text("gateway.upstream_ca"));
}

static const char *header_of(CURL *curl, const char *name) {
    struct curl_header *header;
    return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

/* Sets *location if it is redirected. -EAGAIN if it may be worth another try. */
static int get_once(struct fetch *fetch, CURLU *url, const struct origin *origin, bool authorized,
                    char **location, struct error *err) {
    AUTO_FREE char *pin = NULL;
    if (resolve(origin, &pin, err) < 0)
        return err->code;
    AUTO(curl_slist_free_all_at)
    struct curl_slist *pinned = pin ? checked(curl_slist_append(NULL, pin)) : NULL;
    /* By way of a name of its own, so that it does not matter how libcurl reads the URL's. */
    AUTO(curl_slist_free_all_at)
    struct curl_slist *detour =
        pin ? checked(curl_slist_append(NULL, PATH("::pinned.invalid:%d", origin->port))) : NULL;
    AUTO(curl_slist_free_all_at)
    struct curl_slist *headers = checked(curl_slist_append(NULL, fetch->accept ?: "Accept: */*"));
    if (authorized && fetch->authorization)
        (void)checked(curl_slist_append(headers, fetch->authorization));
    AUTO(curl_easy_cleanup_at) CURL *curl = checked(curl_easy_init());
    struct transfer transfer = {fetch, curl, .reported_at = clock_monotonic_ms()};
    char why[CURL_ERROR_SIZE] = "";
    set_options(curl, pin);
    (void)curl_easy_setopt(curl, CURLOPT_CURLU, url);
    (void)curl_easy_setopt(curl, CURLOPT_RESOLVE, pinned);
    (void)curl_easy_setopt(curl, CURLOPT_CONNECT_TO, detour);
    (void)curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    (void)curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, why);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    (void)curl_easy_setopt(curl, CURLOPT_NOBODY, (long)fetch->only_head);
    if (fetch->form)
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDS, fetch->form);
    fetch->body = (struct extent){fetch->body.fd};
    (void)!ftruncate(fetch->body.fd, 0);

    CURLcode code = curl_easy_perform(curl);
    if (transfer.failure.code)
        return (*err = transfer.failure).code;
    /* As behind a firewall that drops packets, where another try would only double the wait. */
    if (code == CURLE_OPERATION_TIMEDOUT && !fetch->body.size)
        return error_set(err, -ETIMEDOUT, "it does not answer");
    if (code != CURLE_OK)
        return error_set(err,
                         code == CURLE_SSL_CONNECT_ERROR          ? -EPROTO
                         : code == CURLE_PEER_FAILED_VERIFICATION ? ERR_FORBIDDEN
                                                                  : -EAGAIN,
                         "%s", *why && code != CURLE_COULDNT_CONNECT ? why : curl_easy_strerror(code));
    curl_off_t retry_after_s = 0;
    const char *redirect = NULL;
    (void)curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &fetch->status);
    (void)curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
    (void)curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after_s);
    fetch->retry_after_s = MAX(retry_after_s, 0);
    FORMAT(fetch->challenge, "%s", authorized ? header_of(curl, "WWW-Authenticate") : "");
    FORMAT(fetch->content_digest, "%s", header_of(curl, "Docker-Content-Digest"));
    *location = redirect && !fetch->form ? xstrdup(redirect) : NULL;
    return 0;
}

int outside_get(struct fetch *fetch, struct error *err) {
    AUTO(curl_url_cleanup_at) CURLU *url = checked(curl_url());
    struct origin first = {0}, origin = {0};
    if (read_origin(fetch, url, fetch->url, &first, err) < 0)
        return err->code;
    origin = first;
    for (int redirects = 0, attempt = 1; redirects <= REDIRECTS_MAX;) {
        AUTO_FREE char *location = NULL;
        bool at_home = streq(origin.host.text, first.host.text) && origin.port == first.port &&
                       origin.secure == first.secure;
        int r = get_once(fetch, url, &origin, at_home, &location, err);
        bool is_busy = r == 0 && (fetch->status >= 500 || fetch->status == 429);
        if ((r == -EAGAIN || (is_busy && fetch->retry_after_s <= RETRY_AFTER_MAX_S)) && attempt < ATTEMPTS) {
            (void)usleep(is_busy && fetch->retry_after_s ? fetch->retry_after_s * 1000000
                                                         : (int64_t)PAUSE_US * attempt);
            attempt++;
            continue;
        }
        if (r < 0)
            return error_wrap(err, "%s", origin.host.text);
        if (!location)
            return 0;
        if (read_origin(fetch, url, location, &origin, err) < 0)
            return err->code;
        redirects++;
    }
    return error_set(err, -EINVAL, "the registry redirects more than %d times", REDIRECTS_MAX);
}
