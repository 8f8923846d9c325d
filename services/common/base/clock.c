#include "base/clock.h"

#include <stdio.h>
#include <time.h>

#include "base/text.h"

static int64_t read_clock(clockid_t id) {
    struct timespec now;
    (void)clock_gettime(id, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_now(void) {
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_monotonic_ms(void) {
    return read_clock(CLOCK_MONOTONIC) / 1000;
}

struct clock_text clock_format(int64_t time) {
    /* The format has four digits for the year, and some times come from a guest. */
    time = MIN(MAX(time, 0), INT64_C(253402300799999999));
    time_t seconds = time / 1000000;
    struct tm parts;
    struct clock_text out;
    size_t used = strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    (void)snprintf(out.text + used, sizeof out.text - used, ".%06dZ", (int)(time % 1000000));
    return out;
}

bool clock_parse(const char *text, int64_t *time) {
    struct tm parts = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (!rest || !*rest || !strchr("Tt ", *rest) || !(rest = strptime(rest + 1, "%H:%M:%S", &parts)))
        return false;
    int64_t micros = 0;
    if (*rest == '.')
        for (int64_t unit = 100000; *++rest >= '0' && *rest <= '9'; unit /= 10)
            micros += (*rest - '0') * unit;
    int day = parts.tm_mday;
    rest = *rest == 'z' ? rest + 1 : strptime(rest, "%z", &zone);
    *time = (timegm(&parts) - zone.tm_gmtoff) * 1000000 + micros;
    /* timegm() makes February 30 a day in March. */
    return rest && !*rest && parts.tm_mday == day && *time > 0;
}

bool duration_parse(const char *text, int64_t *ms) {
    static const struct {
        const char *suffix;
        int64_t ms;
    } UNITS[] = {{"ms", 1}, {"s", SECOND_MS}, {"m", MINUTE_MS}, {"h", HOUR_MS}, {"d", DAY_MS}};

    double total = 0;
    do {
        size_t digits = strspn(text, DIGITS ".");
        char *end;
        double value = strtod(text, &end);
        if (digits == 0 || end != text + digits)
            return false;
        size_t unit = 0;
        while (unit < COUNT(UNITS) && !skip_prefix(end, UNITS[unit].suffix))
            unit++;
        if (unit == COUNT(UNITS))
            return false;
        total += value * (double)UNITS[unit].ms;
        text = end + strlen(UNITS[unit].suffix);
    } while (*text);
    if (total > 3650.0 * DAY_MS)
        return false;
    /* Rounds up, so that a tiny duration is not taken for none. */
    *ms = (int64_t)(total + 0.999);
    return true;
}

struct clock_text duration_format(int64_t ms) {
    static const struct {
        int64_t ms;
        const char *name;
    } WHOLE[] = {{DAY_MS, "d"}, {HOUR_MS, "h"}, {MINUTE_MS, "m"}, {SECOND_MS, "s"}, {1, "ms"}};
    size_t unit = ms ? 0 : 3;
    while (ms % WHOLE[unit].ms)
        unit++;
    struct clock_text out;
    FORMAT(out.text, "%jd%s", (intmax_t)(ms / WHOLE[unit].ms), WHOLE[unit].name);
    return out;
}
