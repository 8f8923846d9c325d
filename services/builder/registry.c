#include "registry.h"

#include "base/fs.h"
#include "http/url.h"
#include "model/wire_error.h"
#include "order.h"
#include "outside.h"

#define ACCEPT_MANIFESTS                                                                                     \
    "Accept: application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "          \
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"

enum {
    ANSWER_MAX = 1 << 20
};

void registry_done(struct registry *registry) {
    free(TAKE(registry->authorization));
}

static const json_t *login_for(const struct registry *registry) {
    size_t index;
    const json_t *login;
    json_array_foreach (order_value("registries"), index, login)
        if (strcasecmp(json_member_text(login, "host"), registry->reference.registry) == 0)
            return login;
    return NULL;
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
    bool unauthorized = fetch->status == 401 || fetch->status == 403;
    return error_set(err,
                     unauthorized           ? ERR_FORBIDDEN
                     : fetch->status == 404 ? ERR_NOT_FOUND
                                            : ERR_OPERATION_FAILED,
                     "%s answered %ld%s%.200s%s", registry->reference.registry, fetch->status,
                     *said ? ": " : "", said,
                     !unauthorized                                      ? ""
                     : json_object_get(login_for(registry), "username") ? "; check the login for it"
                                                                        : "; it may need a login");
}

static int get_token(struct registry *registry, const char *challenge, int fd, struct error *err) {
    AUTO_FREE char *realm = challenge_parameter(challenge, "realm");
    AUTO_FREE char *service = challenge_parameter(challenge, "service");
    AUTO_FREE char *encoded = url_encode(service);
    AUTO_FREE char *url = xasprintf("%s%cservice=%s&scope=repository:%s:pull", realm,
                                    strchr(realm, '?') ? '&' : '?', encoded, registry->reference.repository);
    AUTO_FREE char *basic = basic_header(registry);
    if (basic && !registry->plain_http && strncasecmp(realm, "https://", 8) != 0)
        return error_set(err, ERR_FORBIDDEN, "%s wants the login sent without TLS",
                         registry->reference.registry);
    struct fetch fetch = {url, NULL, basic, ANSWER_MAX, {fd}};
    if (outside_get(&fetch, err) < 0)
        return err->code;
    if (fetch.status != 200)
        return refuse(registry, &fetch, err);
    AUTO_JSON json_t *answer = answer_of(&fetch);
    const char *token =
        json_member_text(answer, *json_member_text(answer, "token") ? "token" : "access_token");
    if (!text_is(token, LOWER UPPER DIGITS "-._~+/=:", 1, ANSWER_MAX))
        return error_set(err, ERR_OPERATION_FAILED, "%s gave no token", registry->reference.registry);
    registry->authorization = xasprintf("Authorization: Bearer %s", token);
    return 0;
}

static bool is_loopback(const char *host) {
    return text_is(skip_prefix(host, "127.") ?: "", DIGITS ".:", 5, 32) || skip_prefix(host, "localhost:") ||
           skip_prefix(host, "[::1]");
}

int registry_get(struct registry *registry, bool is_manifest, const char *name, uint64_t max_size,
                 struct extent *into, struct error *err) {
    const struct reference *reference = &registry->reference;
    registry->plain_http |= json_is_true(json_object_get(login_for(registry), "plain_http"));
    for (bool logged_in = false;;) {
        AUTO_FREE char *url =
            xasprintf("%s://%s/v2/%s/%s/%s", registry->plain_http ? "http" : "https", reference->registry,
                      reference->repository, is_manifest ? "manifests" : "blobs", name);
        struct fetch fetch = {
            url, is_manifest ? ACCEPT_MANIFESTS : NULL, registry->authorization, max_size, {into->fd}};
        int r = outside_get(&fetch, err);
        if (r == -EPROTO && !registry->plain_http && is_loopback(reference->registry)) {
            registry->plain_http = true;
            continue;
        }
        *into = fetch.body;
        if (r < 0 || fetch.status == 200)
            return r;
        /* A token may have expired since the last request. */
        if (fetch.status != 401 || TAKE_AS(logged_in, true))
            return refuse(registry, &fetch, err);
        registry_done(registry);
        if (strncasecmp(fetch.challenge, "Bearer ", 7) != 0)
            registry->authorization = basic_header(registry);
        else if (get_token(registry, fetch.challenge, into->fd, err) < 0)
            return err->code;
    }
}
