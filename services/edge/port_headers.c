#include "port_headers.h"

#include "e2b/settings.h"
#include "model/spec.h"
#include "tokens.h"

/* In lower case. The space at each end lets them be joined. */
#define HOP_BY_HOP                                                                                           \
    " connection keep-alive proxy-connection proxy-authenticate proxy-authorization te trailer transfer-encoding upgrade content-length "
#define OURS_TO_SET                                                                                          \
    " host expect forwarded x-forwarded-host x-forwarded-proto x-forwarded-prefix x-berth-token "
#define FOR_A_WHOLE_SITE                                                                                     \
    " strict-transport-security alt-svc clear-site-data nel report-to public-key-pins expect-ct x-request-id "
#define FOR_A_WHOLE_ORIGIN                                                                                   \
    " set-cookie set-cookie2 service-worker-allowed www-authenticate referrer-policy reporting-endpoints accept-ch "
#define NO_ORIGIN "sandbox allow-scripts allow-forms allow-modals allow-popups allow-downloads"

static bool is_listed(const char *list, const char *name) {
    AUTO_FREE char *word = text_lower(xstrdup(name));
    return words_have(list, word);
}

/* Also those that a Connection header names. */
static bool is_hop_by_hop(const char *name, const struct http_header *headers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *named =
            strcasecmp(headers[i].name, "Connection") == 0 ? text_lower(xstrdup(headers[i].value)) : NULL;
        for (char *comma = named; comma && (comma = strchr(comma, ','));)
            *comma = ' ';
        if (named && is_listed(named, name))
            return true;
    }
    return is_listed(HOP_BY_HOP, name);
}

static bool is_berth_credential(const char *text) {
    return skip_prefix(text, TOKEN_PREFIX) || api_key_check(text, &(struct error){0}) == 0;
}

static const char *after_bearer(const char *value) {
    return strncasecmp(value, "Bearer ", 7) == 0 ? value + 7 + strspn(value + 7, " ") : value;
}

/* The list of "name=value" without those named PORT_TOKEN_NAME. The last of them goes to *token if that is
 * wanted. */
static char *without_token(const char *list, char separator, char **token) {
    char *kept = xcalloc(strlen(list) + 2, 1), *end = kept;
    for (const char *item = list; *item;) {
        size_t length = strchrnul(item, separator) - item;
        const char *value = skip_prefix(item + strspn(item, " "), PORT_TOKEN_NAME "=");
        if (value && token) {
            free(*token);
            *token = xmemdup(value, item + length - value);
        } else if (!value) {
            if (end > kept)
                *end++ = separator;
            size_t skip = end == kept ? strspn(item, " ") : 0;
            end = mempcpy(end, item + skip, length - skip);
        }
        item += length + (item[length] != '\0');
    }
    return kept;
}

bool request_is_https(const struct http_request *http) {
    return http->is_secure || strcasecmp(http_header(http, "X-Forwarded-Proto") ?: "", "https") == 0;
}

/* Other sandboxes' pages are the same site, so a browser would send the cookie on their behalf too. */
static bool may_use_cookie(const struct call *call) {
    const char *origin = http_header(call->http, "Origin"),
               *site = http_header(call->http, "Sec-Fetch-Site") ?: "";
    const char *origin_host = origin ? strstr(origin, "://") : NULL;
    if (origin && (!origin_host || strcasecmp(origin_host + 3, http_header(call->http, "Host") ?: "") != 0))
        return false;
    return call->by_host &&
           (!streq(site, "same-site") || streq(http_header(call->http, "Sec-Fetch-Dest") ?: "", "document"));
}

char *port_credential(const struct call *call) {
    /* An Authorization that is not Berth's is for the server in the guest. */
    const char *authorization = http_header(call->http, "Authorization");
    const char *bearer = authorization ? after_bearer(authorization) : "";
    const char *header = http_header(call->http, PORT_TOKEN_HEADER) ?: e2b_port_token(call->http)
                             ?: is_berth_credential(bearer) ? bearer
                                                            : NULL;
    if (header)
        return xstrdup(header);
    char *token = NULL;
    free(without_token(call->http->query, '&', &token));
    if (!token && may_use_cookie(call))
        free(without_token(http_header(call->http, "Cookie") ?: "", ';', &token));
    /* A key never goes in a URL or a cookie. */
    if (token && !skip_prefix(token, TOKEN_PREFIX))
        free(TAKE(token));
    return token;
}

const char *port_upgrade(const struct call *call) {
    const char *protocol = http_header(call->http, "Upgrade");
    /* Later requests inside an h2c connection would reach the guest unread, with their keys. */
    return protocol && strcasecmp(protocol, "websocket") == 0 && call->http->content_length == 0 ? protocol
                                                                                                 : NULL;
}

static void write_header(const struct call *call, const struct http_header *header, struct evbuffer *out) {
    bool is_cookie = strcasecmp(header->name, "Cookie") == 0;
    AUTO_FREE char *value = is_cookie ? without_token(header->value, ';', NULL) : xstrdup(header->value);
    /* Under the API's path, the cookies are the API's origin's. A Referer may hold the token. */
    if ((is_cookie && (!call->by_host || !*value)) || is_berth_credential(after_bearer(value)) ||
        (call->credential && strstr(value, call->credential)) ||
        strstr(value, PORT_TOKEN_NAME "=" TOKEN_PREFIX))
        return;
    (void)evbuffer_add_printf(out, "%s: %s\r\n", header->name, value);
}

void port_write_request_head(const struct call *call, struct evbuffer *out) {
    const struct http_request *http = call->http;
    const char *host = http_header(http, "Host") ?: "";
    AUTO_FREE char *query = without_token(http->query, '&', NULL);
    (void)evbuffer_add_printf(out, "%s %s%s%s HTTP/1.1\r\n", http->method,
                              *call->path_rest ? call->path_rest : "/", *query ? "?" : "", query);
    AUTO_FREE char *masked = e2b_masked_host(call->e2b, call->port);
    if (call->by_host)
        (void)evbuffer_add_printf(out, "Host: %s\r\n", masked ?: host);
    else
        (void)evbuffer_add_printf(out,
                                  "Host: localhost:%d\r\nX-Forwarded-Prefix: /v1/sandboxes/%s/ports/%d\r\n",
                                  call->port, call->sandbox_id.text, call->port);
    (void)evbuffer_add_printf(out, "X-Forwarded-Host: %s\r\nX-Forwarded-Proto: %s\r\n", host,
                              request_is_https(http) ? "https" : "http");
    for (const struct http_header *header = http->headers; header < http->headers + http->header_count;
         header++)
        if (!is_hop_by_hop(header->name, http->headers, http->header_count) &&
            !is_listed(OURS_TO_SET, header->name))
            write_header(call, header, out);

    if (http->content_length < 0)
        (void)evbuffer_add_printf(out, "Transfer-Encoding: chunked\r\n");
    else if (http_header(http, "Content-Length"))
        (void)evbuffer_add_printf(out, "Content-Length: %jd\r\n", (intmax_t)http->content_length);
    (void)evbuffer_add_printf(out, "%s\r\n",
                              port_upgrade(call) ? "Connection: Upgrade\r\nUpgrade: websocket\r\n"
                                                 : "Connection: close\r\n");
}

/* A cookie for a wider domain would reach other sandboxes, and perhaps the API. */
static bool is_own_cookie(const char *value) {
    for (const char *at = value; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " \t");
        if (strncasecmp(at, "Domain", 6) == 0)
            return false;
    }
    return !strstr(value, PORT_TOKEN_NAME);
}

void port_add_response_headers(struct call *call, const struct http_response *response) {
    struct http_request *http = call->http;
    for (const struct http_header *header = response->headers;
         header < response->headers + response->header_count; header++) {
        const char *name = header->name, *value = header->value;
        if (is_hop_by_hop(name, response->headers, response->header_count) ||
            is_listed(FOR_A_WHOLE_SITE, name) ||
            /* A proxy in front of the edge would take these as orders. */
            strncasecmp(name, "X-Accel-", 8) == 0 ||
            (!call->by_host && is_listed(FOR_A_WHOLE_ORIGIN, name)) ||
            (strcasecmp(name, "Set-Cookie") == 0 && !is_own_cookie(value)))
            continue;
        AUTO_FREE char *inside = !call->by_host && strcasecmp(name, "Location") == 0
                                     ? url_confine(value, call->path_rest, http_header(http, "Host") ?: "")
                                     : NULL;
        /* A client follows a redirect with its key, so one must never lead out of the port and into the API.
         */
        if (inside)
            http_add_header(http, name, "/v1/sandboxes/%s/ports/%d%s", call->sandbox_id.text, call->port,
                            inside);
        else
            http_add_header(http, name, "%s", value);
    }
    if (!call->by_host) {
        http_add_header(http, "Content-Security-Policy", NO_ORIGIN);
        http_add_header(http, "Referrer-Policy", "no-referrer");
        /* Its URL may be one of the API's own. */
        if (call->path_rest == http->path)
            http_add_header(http, "Cache-Control", "no-store");
        return;
    }
    /* So that the page's own requests get in too. */
    AUTO_FREE char *token = NULL;
    free(without_token(http->query, '&', &token));
    if (token && call->credential && streq(token, call->credential) && *call->key_id.text)
        http_add_header(http, "Set-Cookie", PORT_TOKEN_NAME "=%s; Path=/; HttpOnly; SameSite=Lax%s", token,
                        request_is_https(http) ? "; Secure" : "");
}
