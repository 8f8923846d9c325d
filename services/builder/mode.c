#include "mode.h"

#include "base/text.h"

#define EXECUTE_BITS 0111

static mode_t bits_of_class(char letter) {
    switch (letter) {
    case 'u':
        return S_ISUID | S_IRWXU;
    case 'g':
        return S_ISGID | S_IRWXG;
    case 'o':
        return S_ISVTX | S_IRWXO;
    default:
        return ALLPERMS;
    }
}

/* For all three classes. "u", "g" and "o" stand for what that class has now. */
static mode_t bits_of_permission(char letter, mode_t mode) {
    switch (letter) {
    case 'r':
        return 0444;
    case 'w':
        return 0222;
    case 'x':
        return EXECUTE_BITS;
    case 'X':
        return S_ISDIR(mode) || mode & EXECUTE_BITS ? EXECUTE_BITS : 0;
    case 's':
        return S_ISUID | S_ISGID;
    case 't':
        return S_ISVTX;
    case 'u':
        return (mode >> 6 & 7) * EXECUTE_BITS;
    case 'g':
        return (mode >> 3 & 7) * EXECUTE_BITS;
    default:
        return (mode & 7) * EXECUTE_BITS;
    }
}

static bool is_one_of(char letter, const char *letters) {
    return letter && strchr(letters, letter);
}

bool mode_apply(const char *text, mode_t *mode) {
    if (text_is(text, "01234567", 1, 10)) {
        unsigned long bits = strtoul(text, NULL, 8);
        *mode = (*mode & S_IFMT) | (bits & ALLPERMS);
        return bits <= ALLPERMS;
    }
    do {
        mode_t classes = is_one_of(*text, "ugoa") ? 0 : ALLPERMS;
        while (is_one_of(*text, "ugoa"))
            classes |= bits_of_class(*text++);
        if (!is_one_of(*text, "+-="))
            return false;
        while (is_one_of(*text, "+-=")) {
            char sign = *text++;
            mode_t bits = 0;
            while (is_one_of(*text, "rwxXstugo"))
                bits |= bits_of_permission(*text++, *mode) & classes;
            /* In BuildKit, as in BSD, "=" leaves the sticky bit. */
            if (sign == '=')
                *mode &= ~(classes & ~S_ISVTX);
            *mode = sign == '-' ? *mode & ~bits : *mode | bits;
        }
    } while (*text++ == ',');
    return !text[-1];
}
