#include "challenge.h"

#include "base/text.h"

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
