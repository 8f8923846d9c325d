#include "registry.h"

#include "base/fs.h"
#include "challenge.h"
#include "http/url.h"
#include "model/template.h"
#include "model/wire_error.h"
#include "order.h"
#include "outside.h"
#include "report.h"
#include "settings/settings.h"

#define ACCEPT_MANIFESTS                                                                                     \
    "Accept: application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "          \
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"

enum {
    ANSWER_MAX = 1 << 20
};

static bool is_mirror(const struct registry *registry) {
    return registry->current < registry->last;
}

/* What it is called in messages and logins. */
static const char *host_of(const struct registry *registry) {
    return is_mirror(registry) ? registry->endpoints[registry->current].host : registry->name.registry;
}

/* A mirror never gets the login of the registry behind it. */
static const json_t *login_for(const struct registry *registry) {
    size_t index;
    const json_t *login;
    json_array_foreach (order_value("registries"), index, login) {
        AUTO_FREE char *host = image_registry(json_member_text(login, "host"));
        if (streq(host, host_of(registry)))
            return login;
    }
    return NULL;
}

int registry_open(struct registry *registry, const char *image, struct error *err) {
    if (!setting_bool("build.pulls"))
        return error_set(err, ERR_FORBIDDEN, "the operator has turned pulls off");
    if (image_name_parse(image, setting_text("build.default_registry"), &registry->name, err) < 0 ||
        (registry->last = mirrors_of(setting_text("build.mirrors"), registry->name.registry,
                                     registry->endpoints, err)) < 0)
        return err->code;
    const char *host = registry->name.registry;
    FORMAT(registry->endpoints[registry->last].host, "%s",
           streq(host, DOCKER_HUB) ? "registry-1." DOCKER_HUB : host);
    return 0;
}

void registry_done(struct registry *registry) {
    free(TAKE(registry->authorization));
}

/* NULL without a login. */
static char *basic_header(const struct registry *registry) {
    const json_t *login = login_for(registry);
    AUTO_FREE char *pair =
        xasprintf("%s:%s", json_member_text(login, "username"), json_member_text(login, "password"));
    AUTO_FREE char *encoded = base64_encode(pair, strlen(pair));
    return streq(pair, ":") ? NULL : xasprintf("Authorization: Basic %s", encoded);
}

static json_t *answer_of(const struct fetch *fetch) {
    AUTO_BYTES struct bytes text = {0};
    return extent_read(fetch->body, ANSWER_MAX, "", &text, &(struct error){0}) == 0
               ? json_loads((char *)text.data, 0, NULL)
               : NULL;
}

static int refuse(const struct registry *registry, const struct fetch *fetch, struct error *err) {
    AUTO_JSON json_t *answer = answer_of(fetch);
    const char *said = json_member_text(json_array_get(json_object_get(answer, "errors"), 0), "message");
    const json_t *login = login_for(registry);
    bool has_login = json_object_get(login, "username") || json_object_get(login, "identity_token");
    int code = fetch->status == 401 || fetch->status == 403 ? ERR_FORBIDDEN
               : fetch->status == 429                       ? ERR_RATE_LIMITED
               : fetch->status >= 500                       ? ERR_OPERATION_FAILED
                                                            : ERR_NOT_FOUND;
    char advice[80] = "";
    if (code == ERR_FORBIDDEN)
        FORMAT(advice, "; there is no such image, or %s",
               has_login ? "check the login for it" : "it may need a login");
    else if (code == ERR_RATE_LIMITED && fetch->retry_after_s)
        FORMAT(advice, "; try again in %jd s", (intmax_t)fetch->retry_after_s);
    if (code == ERR_RATE_LIMITED && !is_mirror(registry))
        report_retry_after(fetch->retry_after_s);
    return error_set(err, code, "%s answered %ld%s%.160s%s", host_of(registry), fetch->status,
                     *said ? ": " : "", said, advice);
}

/* The operator's own mirror may be at a private address. */
static struct fetch fetch_for(const struct registry *registry, const char *url, uint64_t max_size, int fd) {
    return (struct fetch){url, .max_size = max_size, .body = {fd},
                          .trusted_host = is_mirror(registry) ? host_of(registry) : NULL};
}

static int get_token(struct registry *registry, const char *challenge, int fd, struct error *err) {
    const struct endpoint *endpoint = &registry->endpoints[registry->current];
    AUTO_FREE char *realm = challenge_parameter(challenge, "realm");
    AUTO_FREE char *service = challenge_parameter(challenge, "service");
    AUTO_FREE char *encoded = url_encode(service);
    AUTO_FREE char *query = xasprintf("service=%s&scope=repository:%s%s:pull", encoded, endpoint->prefix,
                                      registry->name.repository);
    AUTO_FREE char *url = xasprintf("%s%c%s", realm, strchr(realm, '?') ? '&' : '?', query);
    AUTO_FREE char *basic = basic_header(registry);
    AUTO_FREE char *identity = url_encode(json_member_text(login_for(registry), "identity_token"));
    AUTO_FREE char *form =
        xasprintf("grant_type=refresh_token&client_id=berth&%s&refresh_token=%s", query, identity);
    if ((basic || *identity) && !endpoint->plain_http && strncasecmp(realm, "https://", 8) != 0)
        return error_set(err, ERR_FORBIDDEN, "%s wants the login sent without TLS", host_of(registry));
    struct fetch fetch = fetch_for(registry, *identity ? realm : url, ANSWER_MAX, fd);
    fetch.authorization = *identity ? NULL : basic;
    fetch.form = *identity ? form : NULL;
    if (outside_get(&fetch, err) < 0)
        return err->code;
    if (fetch.status != 200)
        return refuse(registry, &fetch, err);
    AUTO_JSON json_t *answer = answer_of(&fetch);
    const char *token =
        json_member_text(answer, *json_member_text(answer, "token") ? "token" : "access_token");
    if (!text_is(token, LOWER UPPER DIGITS "-._~+/=:", 1, ANSWER_MAX))
        return error_set(err, ERR_OPERATION_FAILED, "%s gave no token", host_of(registry));
    registry->authorization = xasprintf("Authorization: Bearer %s", token);
    return 0;
}

static bool is_loopback(const char *host) {
    return text_is(skip_prefix(host, "127.") ?: "", DIGITS ".:", 5, 32) || skip_prefix(host, "localhost:") ||
           skip_prefix(host, "[::1]");
}

struct wanted {
    bool is_manifest, only_head;
    const char *name;
    uint64_t max_size;
    int fd;
};

static int ask_current(struct registry *registry, struct wanted wanted, struct fetch *out,
                       struct error *err) {
    struct endpoint *endpoint = &registry->endpoints[registry->current];
    /* The operator has said how a mirror is reached. */
    if (!is_mirror(registry))
        endpoint->plain_http |= json_is_true(json_object_get(login_for(registry), "plain_http"));
    for (bool logged_in = false;;) {
        AUTO_FREE char *url = xasprintf("%s://%s/v2/%s%s/%s/%s", endpoint->plain_http ? "http" : "https",
                                        endpoint->host, endpoint->prefix, registry->name.repository,
                                        wanted.is_manifest ? "manifests" : "blobs", wanted.name);
        *out = fetch_for(registry, url, wanted.max_size, wanted.fd);
        out->accept = wanted.is_manifest ? ACCEPT_MANIFESTS : NULL;
        out->authorization = registry->authorization;
        out->only_head = wanted.only_head;
        int r = outside_get(out, err);
        out->url = out->authorization = NULL;
        if (r == -EPROTO && !endpoint->plain_http && !is_mirror(registry) && is_loopback(endpoint->host)) {
            endpoint->plain_http = true;
            continue;
        }
        if (r < 0 || out->status == 200)
            return r;
        /* A token may have expired since the last request. */
        if (out->status != 401 || TAKE_AS(logged_in, true))
            return refuse(registry, out, err);
        registry_done(registry);
        if (strncasecmp(out->challenge, "Bearer ", 7) != 0)
            registry->authorization = basic_header(registry);
        else if (get_token(registry, out->challenge, wanted.fd, err) < 0)
            return err->code;
    }
}

static int ask(struct registry *registry, struct wanted wanted, struct fetch *out, struct error *err) {
    int r;
    while ((r = ask_current(registry, wanted, out, err)) < 0 && is_mirror(registry)) {
        report_note("leaving a mirror: %s", err->message);
        registry_done(registry);
        registry->current++;
    }
    return r;
}

int registry_get(struct registry *registry, bool is_manifest, const char *name, uint64_t max_size,
                 struct extent *into, struct error *err) {
    struct fetch fetch;
    int r = ask(registry, (struct wanted){is_manifest, false, name, max_size, into->fd}, &fetch, err);
    *into = fetch.body;
    return r;
}

int registry_still_has(struct registry *registry, const char *digest, bool *out, struct error *err) {
    const char *version = registry->name.version;
    if ((*out = streq(version, digest)))
        return 0;
    AUTO_CLOSE int fd = spool_open(err);
    struct fetch fetch;
    if (fd < 0 || ask(registry, (struct wanted){true, true, version, 0, fd}, &fetch, err) < 0)
        return err->code;
    *out = streq(fetch.content_digest, digest);
    return 0;
}
