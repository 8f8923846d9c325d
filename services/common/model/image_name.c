#include "model/image_name.h"

#include "base/text.h"
#include "model/template.h"
#include "network/host.h"

enum {
    REPOSITORY_MAX = 255,
    TAG_MAX = 128
};

char *image_registry(const char *host_or_url) {
    const char *scheme_end = strstr(host_or_url, "://"), *start = scheme_end ? scheme_end + 3 : host_or_url;
    AUTO_FREE char *host = text_lower(xmemdup(start, strcspn(start, "/")));
    return streq(host, "index." DOCKER_HUB) || streq(host, "registry-1." DOCKER_HUB) ? xstrdup(DOCKER_HUB)
                                                                                     : TAKE(host);
}

/* Runs of letters and digits, with one of "/", ".", "_" and "__", or any number of "-", between them. */
static bool repository_valid(const char *name) {
    if (strlen(name) > REPOSITORY_MAX)
        return false;
    for (size_t run; (run = strspn(name, LOWER DIGITS));) {
        name += run;
        if (!*name)
            return true;
        name += *name == '-' ? strspn(name, "-") : skip_prefix(name, "__") ? 2 : strchr("/._", *name) != NULL;
    }
    return false;
}

int image_name_parse(const char *text, const char *default_registry, struct image_name *out,
                     struct error *err) {
    AUTO_FREE char *copy = xstrdup(text);
    char *digest = copy, *name = strsep(&digest, "@");
    size_t first = strcspn(name, "/");
    bool has_registry = name[first] && (strcspn(name, ".:" UPPER) < first || skip_prefix(name, "localhost/"));
    char *tag = name;
    AUTO_FREE char *registry = image_registry(has_registry ? strsep(&tag, "/") : default_registry);
    name = strsep(&tag, ":");
    if (!repository_valid(name) || digest_valid(text) || (digest && !digest_valid(digest)) ||
        (tag && (!text_is(tag, LOWER UPPER DIGITS "._-", 1, TAG_MAX) || strchr(".-", *tag))))
        return error_set(
            err, -EINVAL,
            "\"%.200s\" is no template or image: write NAME, NAME:TAG or NAME@sha256:HEX, with NAME "
            "in lower case and perhaps a registry before it",
            text);
    if (!*registry)
        return error_set(err, -ENOENT, "it names no registry, and build.default_registry is empty");
    if (strlen(registry) >= sizeof out->registry || !authority_parse(registry, &(struct host){0}, &(int){0}))
        return error_set(err, -EINVAL, "the registry \"%.200s\" is not HOST or HOST:PORT", registry);
    /* In lower case it would be read as a user of the default registry. */
    if (!strpbrk(registry, ".:") && !streq(registry, "localhost"))
        return error_set(err, -EINVAL, "the registry \"%.200s\" needs a dot or a port in its name", registry);
    bool is_official = !strchr(name, '/') && (!has_registry || streq(registry, DOCKER_HUB));
    FORMAT(out->registry, "%s", registry);
    FORMAT(out->repository, "%s%s", is_official ? "library/" : "", name);
    FORMAT(out->version, "%s", digest ?: tag ?: DEFAULT_TAG);
    FORMAT(out->text, "%s/%s%c%s", registry, out->repository, digest ? '@' : ':', out->version);
    return 0;
}
