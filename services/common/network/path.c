#include "network/path.h"

#include <ctype.h>

#include "base/text.h"

enum {
    /* A server behind a proxy or two may decode as often. */
    DECODINGS_MAX = 4
};

/* In place. Returns whether anything was encoded. With `only_plain`, what has a meaning in a URL stays so. */
static bool decode(char *text, bool only_plain) {
    bool found = false;
    char *to = text;
    for (const char *at = text; *at;) {
        int byte = *at == '%' ? hex_pair(at + 1) : -1;
        if (byte < 0) {
            *to++ = *at++;
            continue;
        }
        if (!only_plain || isalnum(byte) || (byte && strchr("-._~", byte))) {
            /* Another control character stands for a NUL. */
            *to++ = (char)(byte ?: 1);
        } else {
            *to++ = '%';
            *to++ = (char)toupper((unsigned char)at[1]);
            *to++ = (char)toupper((unsigned char)at[2]);
        }
        at += 3;
        found = true;
    }
    *to = '\0';
    return found;
}

/*
 * In place: the path as the most forgiving server reads it, in lower case, with single slashes and no
 * ";parameters". False if it may lead anywhere at all.
 */
static bool flatten(char *text) {
    for (int round = 0; decode(text, false); round++)
        if (round == DECODINGS_MAX)
            return false;
    /* IIS's own escapes, and the first bytes of overlong UTF-8. */
    if (strcasestr(text, "%u") || strpbrk(text, "\xc0\xc1") || strstr(text, "\xe0\x80"))
        return false;
    char *to = text;
    for (const char *at = text; *at;) {
        size_t length = strcspn(at, "/\\"), kept = strcspn(at, "/\\;");
        if (*at == '.' && strspn(at, ". ") >= strcspn(at, "/\\;?#"))
            return false;
        for (size_t i = 0; i < length; i++)
            if (iscntrl((unsigned char)at[i]))
                return false;
        for (size_t i = 0; i < kept; i++)
            *to++ = (char)tolower((unsigned char)at[i]);
        bool more = at[length];
        if (more && (to == text || to[-1] != '/'))
            *to++ = '/';
        at += length + more;
    }
    *to = '\0';
    return true;
}

static char *without_query(const char *path) {
    return xmemdup(path, strcspn(path, "?"));
}

bool path_surely_under(const char *path, const char *prefix) {
    AUTO_FREE char *flat = without_query(path);
    AUTO_FREE char *plain = without_query(path);
    AUTO_FREE char *start = xstrdup(prefix);
    (void)decode(plain, true);
    (void)decode(start, true);
    const char *rest = skip_prefix(plain, start);
    return rest && (!*rest || *rest == '/' || (rest > plain && rest[-1] == '/')) && flatten(flat);
}

bool path_possibly_under(const char *path, const char *prefix) {
    AUTO_FREE char *flat = without_query(path);
    AUTO_FREE char *start = xstrdup(prefix);
    if (!flatten(flat) || !flatten(start))
        return true;
    /* Many servers take "/admin" for "/admin/". */
    AUTO_FREE char *folder = xasprintf("%s/", flat);
    return skip_prefix(folder, start);
}
