#include "network/host.h"

#include <ctype.h>

#include "base/text.h"

enum {
    LABEL_LENGTH_MAX = 63
};

struct host host_from_address(struct address address) {
    struct host host = {.is_address = true, .address = address};
    FORMAT(host.text, "%s", address_format(address).text);
    return host;
}

static bool is_name(const char *text) {
    for (;;) {
        size_t length = strspn(text, LOWER DIGITS "-_");
        if (length == 0 || length > LABEL_LENGTH_MAX || (text[length] && text[length] != '.'))
            return false;
        if (!text[length])
            break;
        text += length + 1;
    }
    const char *hex = skip_prefix(text, "0x");
    return !text_is(hex ?: text, hex ? HEX_DIGITS : DIGITS, 0, LABEL_LENGTH_MAX);
}

bool host_parse(const char *text, size_t length, struct host *out) {
    length -= length > 0 && text[length - 1] == '.';
    if (length > HOST_NAME_LENGTH_MAX || memchr(text, '\0', length))
        return false;
    *out = (struct host){0};
    for (size_t i = 0; i < length; i++)
        out->text[i] = (char)tolower((unsigned char)text[i]);
    struct address address;
    if (is_name(out->text))
        return true;
    if (!address_parse(out->text, &address))
        return false;
    *out = host_from_address(address);
    return true;
}

bool authority_parse(const char *text, struct host *host, int *port) {
    bool bracketed = *text == '[';
    size_t length = strcspn(text + bracketed, bracketed ? "]" : ":");
    const char *rest = text + bracketed + length;
    int64_t number = 0;
    if ((bracketed && (*rest++ != ']' || !memchr(text, ':', length))) ||
        !host_parse(text + bracketed, length, host))
        return false;
    if (*rest &&
        (*rest != ':' || !text_is(rest + 1, DIGITS, 1, 5) || !text_to_int(rest + 1, 1, 65535, &number)))
        return false;
    *port = (int)number;
    return true;
}

struct authority authority_format(const struct host *host, int port) {
    struct authority out;
    bool brackets = strchr(host->text, ':');
    char *end = stpcpy(stpcpy(stpcpy(out.text, brackets ? "[" : ""), host->text), brackets ? "]" : "");
    if (port)
        text_format(end, sizeof ":65535", ":%d", port);
    return out;
}

bool host_matches(const struct host *host, const char *pattern) {
    if (host->is_address || *pattern != '*')
        return !host->is_address && streq(host->text, pattern);
    size_t length = strlen(host->text), tail = strlen(pattern + 1);
    return length > tail && streq(host->text + length - tail, pattern + 1);
}
