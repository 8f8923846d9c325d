#include "base/id.h"

#include <sys/random.h>

#include "base/text.h"

void random_fill(void *out, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((char *)out + done, size - done, 0);
        if (got < 0 && errno != EINTR)
            abort();
        done += MAX(got, 0);
    }
}

struct id id_new(const char *prefix) {
    /* No i, l, o or u: ids get read aloud and typed. */
    static const char ALPHABET[] = "0123456789abcdefghjkmnpqrstvwxyz";
    uint8_t random[ID_CHARS];
    char tail[ID_CHARS + 1] = "";
    random_fill(random, sizeof random);
    for (size_t i = 0; i < ID_CHARS; i++)
        tail[i] = ALPHABET[random[i] & 31];
    struct id id;
    FORMAT(id.text, "%s%s", prefix, tail);
    return id;
}

struct id id_from(const char *text) {
    struct id id;
    FORMAT(id.text, "%s", text);
    return id;
}

bool id_valid(const char *text, const char *prefix) {
    const char *tail = skip_prefix(text, prefix);
    return tail && text_is(tail, LOWER DIGITS, 1, 48);
}

bool id_is_prefix(const char *text, const char *kind) {
    return id_valid(text, kind) && strlen(text) >= strlen(kind) + ID_PREFIX_CHARS_MIN;
}

struct id id_spelled_out(const char *text, const char *kind) {
    struct id id = {0};
    const char *tail = skip_prefix(text, kind) ?: text;
    if (text_is(tail, LOWER DIGITS, ID_CHARS, ID_CHARS))
        FORMAT(id.text, "%s%s", kind, tail);
    return id;
}
