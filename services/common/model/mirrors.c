#include "model/mirrors.h"

#include "base/text.h"
#include "network/host.h"

static bool read_url(const char *url, struct endpoint *out) {
    out->plain_http = strncasecmp(url, "http://", strlen("http://")) == 0;
    if (!out->plain_http && strncasecmp(url, "https://", strlen("https://")) != 0)
        return false;
    const char *start = strstr(url, "://") + strlen("://"), *path = start + strcspn(start, "/");
    AUTO_FREE char *host = text_lower(xmemdup(start, path - start));
    AUTO_FREE char *prefix = path_clean(path);
    FORMAT(out->host, "%s", host);
    FORMAT(out->prefix, "%s%s", prefix, *prefix ? "/" : "");
    return authority_parse(host, &(struct host){0}, &(int){0}) &&
           text_is(prefix, LOWER DIGITS "._-/", 0, sizeof out->prefix - 2);
}

int mirrors_of(const char *setting, const char *registry, struct endpoint out[MIRRORS_MAX],
               struct error *err) {
    AUTO_FREE char *copy = xstrdup(setting);
    int count = 0, number = 0;
    for (char *rest = copy, *entry; (entry = strsep(&rest, ","));) {
        if (!*(entry = text_trim(entry)))
            continue;
        AUTO_FREE char *mirrored =
            image_registry(strchr(entry, '=') ? text_trim(strsep(&entry, "=")) : DOCKER_HUB);
        struct endpoint mirror;
        if (++number > MIRRORS_MAX)
            return error_set(err, -EINVAL, "build.mirrors has more than %d entries", MIRRORS_MAX);
        /* The entry is not quoted, since it may be wrong for holding a password. */
        if (!read_url(text_trim(entry), &mirror) || !authority_parse(mirrored, &(struct host){0}, &(int){0}))
            return error_set(
                err, -EINVAL,
                "entry %d of build.mirrors is not URL or REGISTRY=URL, with a URL such as https://mirror.example.com",
                number);
        if (streq(mirrored, registry))
            out[count++] = mirror;
    }
    return count;
}
