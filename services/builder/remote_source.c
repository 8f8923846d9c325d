#include "remote_source.h"

#include "http/url.h"

static bool is_http(const char *source) {
    return skip_prefix(source, "http://") || skip_prefix(source, "https://");
}

/* Also USER@HOST:PATH. */
static bool is_ssh(const char *source) {
    size_t user = strspn(source, LOWER UPPER DIGITS "_-");
    size_t host = user && source[user] == '@' ? strspn(source + user + 1, LOWER UPPER DIGITS ".-") : 0;
    return skip_prefix(source, "ssh://") || (host && source[user + 1 + host] == ':');
}

bool source_is_remote(const char *source) {
    return is_http(source) || skip_prefix(source, "git://") || is_ssh(source);
}

static bool is_commit_id(const char *text) {
    return text_is(text, HEX_DIGITS, 40, 40) || text_is(text, HEX_DIGITS, 64, 64);
}

/* The same thing may be said in a flag, the fragment and the query, as long as they agree. */
static int set_once(char **field, const char *prefix, const char *value, struct error *err) {
    AUTO_FREE char *whole = xasprintf("%s%s", skip_prefix(value, prefix) ? "" : prefix, value);
    if (**field && !streq(*field, whole))
        return error_set(err, -EINVAL, "the repository's URL asks for both %.100s and %.100s", *field, whole);
    free(TAKE_AS(*field, TAKE(whole)));
    return 0;
}

static int read_parameter(const char *name, const char *value, struct remote_source *out, struct error *err) {
    bool is_true = !*value || words_have("1 t T true True TRUE", value);
    if (streq(name, "ref"))
        return set_once(&out->ref, "", value, err);
    if (words_have("tag branch", name))
        return set_once(&out->ref, streq(name, "tag") ? "refs/tags/" : "refs/heads/", value, err);
    if (streq(name, "subdir"))
        return set_once(&out->subdirectory, "", value, err);
    if (words_have("checksum commit", name))
        return set_once(&out->checksum, "", value, err);
    if (streq(name, "keep-git-dir"))
        out->keeps_git_directory = is_true;
    else if (streq(name, "submodules"))
        out->skips_submodules = !is_true;
    else if (streq(name, "mtime"))
        out->has_commit_times = streq(value, "commit");
    else if (!streq(name, "fetch-by-commit"))
        return error_set(err, -EINVAL, "a repository's URL has no parameter \"%.100s\"", name);
    return 0;
}

/* `rest` is "?QUERY#REF:SUBDIRECTORY", of which any part may be missing. */
static int read_repository(const char *rest, struct remote_source *out, struct error *err) {
    AUTO_FREE char *copy = xstrdup(rest);
    char *fragment = copy;
    const char *query_text = strsep(&fragment, "#"), *ref = strsep(&fragment, ":");
    AUTO(query_done) struct query query = {0};
    if (set_once(&out->ref, "", ref ?: "", err) < 0 ||
        set_once(&out->subdirectory, "", fragment ?: "", err) < 0 ||
        query_parse(query_text + (*query_text == '?'), &query, err) < 0)
        return err->code;
    for (size_t i = 0; i < query.count; i++)
        if (read_parameter(query.params[i].name, query.params[i].value, out, err) < 0)
            return err->code;
    free(TAKE_AS(out->subdirectory, path_clean(out->subdirectory)));
    if (*out->checksum && !text_is(out->checksum, HEX_DIGITS, 1, 64))
        return error_set(err, -EINVAL, "a repository's checksum is a commit's id, or the start of it");
    return 0;
}

static int check_digest(const char *checksum, struct error *err) {
    static const struct {
        const char *prefix;
        size_t digits;
    } DIGESTS[] = {{"sha256:", 64}, {"sha384:", 96}, {"sha512:", 128}};
    for (size_t i = 0; i < COUNT(DIGESTS); i++)
        if (text_is(skip_prefix(checksum, DIGESTS[i].prefix) ?: "", HEX_DIGITS, DIGESTS[i].digits,
                    DIGESTS[i].digits))
            return 0;
    return error_set(err, -EINVAL, "--checksum must be sha256:HEX, or the same with sha384 or sha512");
}

/* The last part of the URL's path. */
static char *download_name(const char *path, size_t length) {
    AUTO_FREE char *decoded = xcalloc(length + 1, 1);
    for (size_t from = 0, to = 0; from < length; from++) {
        int byte = path[from] == '%' ? hex_pair(path + from + 1) : -1;
        decoded[to++] = (char)(byte > 0 ? byte : path[from]);
        from += byte > 0 ? 2 : 0;
    }
    AUTO_FREE char *clean = path_clean(decoded);
    return xstrdup(*clean ? path_last(clean) : "__unnamed__");
}

int remote_source_parse(const char *source, const char *checksum, bool keeps_git_directory,
                        struct remote_source *out, struct error *err) {
    if (is_ssh(source))
        return error_set(err, -EINVAL, "a build has no SSH agent; give the repository's https:// URL");
    const char *authority = strstr(source, "://") + 3, *path = authority + strcspn(authority, "/?#"),
               *end = path + strcspn(path, "?#"), *login_end = memrchr(authority, '@', path - authority),
               *host = login_end ? login_end + 1 : authority;
    bool is_git = !is_http(source) || (end - path >= 4 && skip_prefix(end - 4, ".git"));
    *out = (struct remote_source){is_git,
                                  is_git ? xmemdup(source, end - source) : xstrdup(source),
                                  xmemdup(host, path - host),
                                  download_name(path, end - path),
                                  xstrdup(""),
                                  xstrdup(""),
                                  xstrdup(checksum),
                                  keeps_git_directory};
    if (is_git)
        return read_repository(end, out, err);
    return *checksum ? check_digest(checksum, err) : 0;
}

void remote_source_done(struct remote_source *remote) {
    free(remote->url);
    free(remote->host);
    free(remote->name);
    free(remote->ref);
    free(remote->subdirectory);
    free(remote->checksum);
    *remote = (struct remote_source){0};
}

bool remote_source_is_pinned(const struct remote_source *remote) {
    return remote->is_git ? is_commit_id(remote->checksum) || is_commit_id(remote->ref) : *remote->checksum;
}
