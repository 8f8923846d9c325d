#include "words.h"

#include "base/loop.h"
#include "pattern.h"

#define NAME_CHARACTERS LOWER UPPER DIGITS "_"
/* A shell's own parameters, which are never set here. */
#define SPECIAL_NAMES "@*#?-$!"

enum {
    NESTING_MAX = 16,
    EXPANDED_MAX = 1 << 20
};

/* Past "<<" or "<<-", perhaps after a descriptor's number, and the spaces that follow. Or else the word. */
static const char *skip_heredoc_sign(const char *word) {
    const char *rest = skip_prefix(word + strspn(word, DIGITS), "<<");
    if (!rest)
        return word;
    rest += *rest == '-';
    return rest + strspn(rest, SPACES);
}

void words_split(const char *text, char escape, struct strings *out) {
    const char *close = text;
    while (*(text += strspn(text, SPACES))) {
        const char *start = text;
        char quote = 0;
        text = skip_heredoc_sign(text);
        for (int braces = 0; *text && (quote || braces || !strchr(SPACES, *text)); text++) {
            if (*text == escape && quote != '\'' && text[1])
                text++;
            else if (quote ? *text == quote : *text == '"' || *text == '\'')
                quote = (char)(quote ? 0 : *text);
            /* So that the shift in $((1 << 2)) opens no heredoc. */
            else if (!quote && close && skip_prefix(text, "((") && (close = strstr(text, "))")))
                text = close;
            else if (!quote)
                braces += skip_prefix(text, "${") ? 1 : -(braces && *text == '}');
        }
        strings_add(out, "%.*s", (int)(text - start), start);
    }
}

const char *word_heredoc(const char *word) {
    const char *name = skip_heredoc_sign(word);
    return name != word && *name && !strchr(name, '<') ? strstr(word, "<<") + 2 : NULL;
}

struct expansion {
    const char *at;
    struct scope scope;
    struct error *err;
};

static char *text_of(struct evbuffer *buffer) {
    size_t size = evbuffer_get_length(buffer);
    return xmemdup(size ? (char *)evbuffer_pullup(buffer, -1) : "", size);
}

static char *expand_until(struct expansion *expansion, char end, bool keeps_escapes, int depth);

static char *take_name(struct expansion *expansion) {
    const char *start = expansion->at;
    size_t length = strspn(start, DIGITS) ?: strspn(start, NAME_CHARACTERS);
    if (length == 0 && *start && strchr(SPECIAL_NAMES, *start))
        length = 1;
    expansion->at += length;
    return xmemdup(start, length);
}

static int apply_default(struct expansion *expansion, const char *name, const char *value, int depth,
                         struct evbuffer *out) {
    bool empty_is_unset = *expansion->at == ':', is_set = value && (*value || !empty_is_unset);
    char sign = expansion->at[empty_is_unset];
    expansion->at += empty_is_unset + 1;
    AUTO_FREE char *word = expand_until(expansion, '}', false, depth);
    if (!word)
        return expansion->err->code;
    if (sign == '?' && !is_set)
        return error_set(expansion->err, -EINVAL, "%.100s is %s%s%.200s", name, value ? "empty" : "not set",
                         *word ? ": " : "", word);
    if (sign == '+')
        (void)evbuffer_add_printf(out, "%s", is_set ? word : "");
    else
        (void)evbuffer_add_printf(out, "%s", is_set ? value : word);
    return 0;
}

static int apply_pattern(struct expansion *expansion, const char *value, int depth, struct evbuffer *out) {
    char sign = *expansion->at++;
    bool doubled = *expansion->at == sign;
    expansion->at += doubled;
    AUTO_FREE char *pattern = expand_until(expansion, sign == '/' ? '/' : '}', true, depth);
    AUTO_FREE char *replacement = pattern && sign == '/' ? expand_until(expansion, '}', true, depth) : NULL;
    if (!pattern || (sign == '/' && !replacement))
        return expansion->err->code;
    if (pattern_is_costly(pattern, value))
        return error_set(expansion->err, -EINVAL, "the pattern %.40s... and its variable are too long",
                         pattern);
    if (replacement)
        pattern_replace(pattern, value, replacement, doubled, EXPANDED_MAX, out);
    else
        pattern_trim(pattern, value, sign == '%', doubled, out);
    return 0;
}

static int expand_variable(struct expansion *expansion, int depth, struct evbuffer *out) {
    bool braced = *expansion->at == '{';
    expansion->at += braced;
    AUTO_FREE char *name = take_name(expansion);
    const char *value = json_string_value(json_object_get(expansion->scope.variables, name));
    /* Where no shell is imitated, "$$" and "$?" are text. */
    if (!braced && (!*name || (expansion->scope.quoting == QUOTING_NONE && strchr(SPECIAL_NAMES, *name)))) {
        (void)evbuffer_add_printf(out, "$%s", name);
        return 0;
    }
    if (!braced || (*name && *expansion->at == '}')) {
        expansion->at += braced;
        (void)evbuffer_add_printf(out, "%s", value ?: "");
        return 0;
    }
    char sign = expansion->at[*expansion->at == ':'];
    if (*name && sign && depth < NESTING_MAX && strchr("-+?", sign))
        return apply_default(expansion, name, value, depth + 1, out);
    if (*name && sign && depth < NESTING_MAX && strchr("#%/", *expansion->at))
        return apply_pattern(expansion, value ?: "", depth + 1, out);
    return error_set(expansion->err, -EINVAL, "${%.100s%.2s... is not supported, or has no end", name,
                     expansion->at);
}

/* NULL on failure. With `keeps_escapes` the word is a pattern, whose escapes are read later. */
static char *expand_until(struct expansion *expansion, char end, bool keeps_escapes, int depth) {
    AUTO_BUFFER struct evbuffer *out = checked(evbuffer_new());
    struct scope scope = expansion->scope;
    char quote = 0;
    for (char next; (next = *expansion->at) && (quote || next != end);) {
        char after = *++expansion->at;
        bool escapes_all = !quote && (scope.quoting != QUOTING_NONE || keeps_escapes);
        if (next == scope.escape && quote != '\'' &&
            (escapes_all || after == '$' || after == next || (quote && after == quote))) {
            (void)evbuffer_add(out, &next, keeps_escapes);
            (void)evbuffer_add(out, &after, after != '\0');
            expansion->at += after != '\0';
        } else if (scope.quoting == QUOTING_SHELL && (quote ? next == quote : next == '"' || next == '\'')) {
            quote = (char)(quote ? 0 : next);
        } else if (next != '$' || quote == '\'') {
            (void)evbuffer_add(out, &next, 1);
        } else if (expand_variable(expansion, depth, out) < 0) {
            return NULL;
        }
        if (evbuffer_get_length(out) > EXPANDED_MAX) {
            error_set(expansion->err, -EINVAL, "a word comes to more than %d bytes", EXPANDED_MAX);
            return NULL;
        }
    }
    if (quote || *expansion->at != end) {
        error_set(expansion->err, -EINVAL, "a closing %c is missing", quote ?: end);
        return NULL;
    }
    expansion->at += end != '\0';
    return text_of(out);
}

char *word_expand(const char *word, struct scope scope, struct error *err) {
    return expand_until(&(struct expansion){word, scope, err}, '\0', false, 0);
}
