#include "reference.h"

#include "base/text.h"
#include "model/template.h"
#include "network/host.h"

static bool repository_valid(const char *name) {
    for (const char *part = name; part; part = strchr(part, '/') ? strchr(part, '/') + 1 : NULL)
        if (!*part || !strchr(LOWER DIGITS, *part))
            return false;
    return text_is(name, LOWER DIGITS "._-/", 1, 255);
}

int reference_parse(const char *text, const char *default_registry, struct reference *out,
                    struct error *err) {
    AUTO_FREE char *copy = xstrdup(text);
    char *digest = copy, *name = strsep(&digest, "@");
    size_t first = strcspn(name, "/");
    bool has_registry = name[first] && (strcspn(name, ".:") < first || skip_prefix(name, "localhost/"));
    char *tag = name;
    const char *registry = has_registry ? strsep(&tag, "/") : default_registry;
    name = strsep(&tag, ":");
    if (!repository_valid(name) ||
        (tag && (!text_is(tag, LOWER UPPER DIGITS "._-", 1, 128) || *tag == '.')) ||
        (digest && !digest_valid(digest)))
        return error_set(
            err, -EINVAL,
            "\"%.200s\" is neither a template nor an image such as registry.example.com/team/app:1.2", text);
    if (!*registry)
        return error_set(
            err, -ENOENT,
            "there is no template \"%.200s\"; for an image, begin with its registry's host, or have build.default_registry set",
            text);
    if (strlen(registry) >= sizeof out->registry || !authority_parse(registry, &(struct host){0}, &(int){0}))
        return error_set(err, -EINVAL, "the registry \"%.200s\" is not HOST or HOST:PORT", registry);
    FORMAT(out->registry, "%s", registry);
    FORMAT(out->repository, "%s%s", has_registry || strchr(name, '/') ? "" : "library/", name);
    FORMAT(out->version, "%s", digest ?: tag ?: DEFAULT_TAG);
    return 0;
}

char *challenge_parameter(const char *header, const char *name) {
    for (const char *at = header + strcspn(header, " "); *(at += strspn(at, ", \t"));) {
        size_t length = strcspn(at, "=,");
        bool wanted = length == strlen(name) && strncasecmp(at, name, length) == 0;
        at += length + (at[length] == '=');
        bool quoted = *at == '"';
        at += quoted;
        length = strcspn(at, quoted ? "\"" : ", \t");
        if (wanted)
            return xmemdup(at, length);
        at += length + (quoted && at[length]);
    }
    return xstrdup("");
}
