#include "pattern.h"

enum {
    STEPS_MAX = 1 << 24,
    /* Tokens other than a byte. */
    ANY_ONE = -1,
    ANY_MANY = -2
};

#define NO_MATCH SIZE_MAX

bool pattern_is_costly(const char *pattern, const char *text) {
    return (strlen(pattern) + 1) * (strlen(text) + 1) > STEPS_MAX;
}

static bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

static size_t next_character(const char *text, size_t at) {
    while (continues_character(text[++at]))
        continue;
    return at;
}

/* Of two ends of a match, either of which may be NO_MATCH. */
static size_t better(size_t a, size_t b, bool longest) {
    if (a == NO_MATCH || b == NO_MATCH)
        return MIN(a, b);
    return longest ? MAX(a, b) : MIN(a, b);
}

/*
 * For each place in the text, up to and with its end: where the shortest or longest match that starts there
 * ends. It works from the pattern's last token to its first, so the time is the product of the two lengths.
 */
static size_t *match_ends(const char *pattern, const char *text, bool longest) {
    AUTO_FREE int *tokens = xcalloc(strlen(pattern) + 1, sizeof *tokens);
    size_t count = 0, length = strlen(text), *ends = xcalloc(length + 1, sizeof *ends);
    for (; *pattern; pattern++) {
        if (*pattern == '*' || *pattern == '?')
            tokens[count++] = *pattern == '*' ? ANY_MANY : ANY_ONE;
        else
            tokens[count++] = (uint8_t)(*pattern == '\\' && pattern[1] ? *++pattern : *pattern);
    }
    for (size_t at = 0; at <= length; at++)
        ends[at] = at;
    while (count--) {
        int token = tokens[count];
        for (size_t i = 0; i <= length; i++) {
            /* "*" needs its own result for the next character, and the others that of the token after. */
            size_t at = token == ANY_MANY ? length - i : i, after = NO_MATCH;
            if (token >= 0 && (uint8_t)text[at] == token)
                after = ends[at + 1];
            else if (token < 0 && text[at] && text[at] != '\n' && !continues_character(text[at]))
                after = ends[next_character(text, at)];
            ends[at] = token == ANY_MANY ? better(ends[at], after, longest) : after;
        }
    }
    return ends;
}

void pattern_trim(const char *pattern, const char *text, bool at_end, bool longest, struct evbuffer *out) {
    AUTO_FREE size_t *ends = match_ends(pattern, text, longest || at_end);
    size_t length = strlen(text), from = at_end || ends[0] == NO_MATCH ? 0 : ends[0], to = length;
    for (size_t i = 0; at_end && i <= length; i++) {
        size_t at = longest ? length - i : i;
        if (ends[at] == length && !continues_character(text[at]))
            to = at;
    }
    (void)evbuffer_add(out, text + from, to - from);
}

void pattern_replace(const char *pattern, const char *text, const char *replacement, bool all, size_t limit,
                     struct evbuffer *out) {
    AUTO_FREE size_t *ends = match_ends(pattern, text, true);
    size_t last_end = NO_MATCH;
    for (size_t at = 0, next; evbuffer_get_length(out) <= limit; at = next) {
        /* An empty match does not count right after another. */
        if (ends[at] != NO_MATCH && ends[at] != last_end && (all || last_end == NO_MATCH)) {
            (void)evbuffer_add(out, replacement, strlen(replacement));
            if ((next = last_end = ends[at]) > at)
                continue;
        }
        if (!text[at])
            return;
        next = next_character(text, at);
        (void)evbuffer_add(out, text + at, next - at);
    }
}
