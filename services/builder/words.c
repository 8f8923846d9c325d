#include "words.h"

#include "base/loop.h"

#define NAME_CHARACTERS LOWER UPPER DIGITS "_"

enum {
    NESTING_MAX = 16,
    EXPANDED_MAX = 1 << 20
};

void words_split(const char *text, char escape, struct strings *out) {
    while (*(text += strspn(text, SPACES))) {
        const char *start = text;
        char quote = 0;
        for (int braces = 0; *text && (quote || braces || !strchr(SPACES, *text)); text++) {
            if (*text == escape && quote != '\'' && text[1])
                text++;
            else if (quote ? *text == quote : *text == '"' || *text == '\'')
                quote = (char)(quote ? 0 : *text);
            else if (!quote)
                braces += skip_prefix(text, "${") ? 1 : -(braces && *text == '}');
        }
        strings_add(out, "%.*s", (int)(text - start), start);
    }
}

const char *word_heredoc(const char *word) {
    const char *marker = skip_prefix(word + strspn(word, DIGITS), "<<"),
               *name = marker ? marker + (*marker == '-') : "";
    name += *name == '"' || *name == '\'';
    /* Not the shift in $((1 <<2)). */
    return *name && strchr(LOWER UPPER "_./", *name) ? marker : NULL;
}

struct expansion {
    const char *at;
    struct scope scope;
    struct error *err;
};

static int expand_until(struct expansion *expansion, char end, int depth, struct evbuffer *out);

static int expand_variable(struct expansion *expansion, int depth, struct evbuffer *out) {
    bool braced = *expansion->at == '{';
    expansion->at += braced;
    AUTO_FREE char *name = xmemdup(expansion->at, strspn(expansion->at, NAME_CHARACTERS));
    expansion->at += strlen(name);
    const char *value = json_string_value(json_object_get(expansion->scope.variables, name));
    if (!braced || (*name && *expansion->at == '}')) {
        expansion->at += braced;
        (void)evbuffer_add_printf(out, "%s", *name ? value ?: "" : "$");
        return 0;
    }
    bool empty_is_unset = *expansion->at == ':', is_set = value && (*value || !empty_is_unset);
    char sign = expansion->at[empty_is_unset];
    if (!*name || !sign || !strchr("-+?", sign) || depth == NESTING_MAX)
        return error_set(expansion->err, -EINVAL, "${%.100s%.2s... is not supported, or has no end", name,
                         expansion->at);
    expansion->at += empty_is_unset + 1;
    AUTO_BUFFER struct evbuffer *word = checked(evbuffer_new());
    if (expand_until(expansion, '}', depth + 1, word) < 0)
        return expansion->err->code;
    if (sign == '?' && !is_set)
        return error_set(expansion->err, -EINVAL, "%.100s is not set", name);
    if (sign == '+' ? is_set : !is_set)
        (void)evbuffer_add_buffer(out, word);
    else if (sign != '+')
        (void)evbuffer_add_printf(out, "%s", value);
    return 0;
}

static int expand_until(struct expansion *expansion, char end, int depth, struct evbuffer *out) {
    struct scope scope = expansion->scope;
    char quote = 0;
    for (char next; (next = *expansion->at) && (quote || next != end);) {
        char after = *++expansion->at;
        bool escapes_all = !quote && !scope.verbatim;
        if (evbuffer_get_length(out) > EXPANDED_MAX)
            return error_set(expansion->err, -EINVAL, "a word comes to more than %d bytes", EXPANDED_MAX);
        if (next == scope.escape && quote != '\'' && after &&
            (escapes_all || after == '$' || after == next || after == quote))
            (void)evbuffer_add(out, expansion->at++, 1);
        else if (!scope.verbatim && (quote ? next == quote : next == '"' || next == '\''))
            quote = (char)(quote ? 0 : next);
        else if (next != '$' || quote == '\'')
            (void)evbuffer_add(out, &next, 1);
        else if (expand_variable(expansion, depth, out) < 0)
            return expansion->err->code;
    }
    if (quote || *expansion->at != end)
        return error_set(expansion->err, -EINVAL, "a closing %c is missing", quote ?: end);
    expansion->at += end != '\0';
    return 0;
}

char *word_expand(const char *word, struct scope scope, struct error *err) {
    AUTO_BUFFER struct evbuffer *out = checked(evbuffer_new());
    if (expand_until(&(struct expansion){word, scope, err}, '\0', 0, out) < 0)
        return NULL;
    (void)evbuffer_add(out, "", 1);
    return xstrdup((char *)evbuffer_pullup(out, -1));
}
