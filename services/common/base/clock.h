/* Time. Points are microseconds since 1970; durations are milliseconds. */
#pragma once

#include "base/base.h"

#define SECOND_MS INT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

int64_t clock_now(void);
/* Never steps back, and has no meaning outside this boot. */
int64_t clock_monotonic_ms(void);

/* RFC 3339, in UTC. */
struct clock_text {
    char text[48];
};
struct clock_text clock_format(int64_t time);
/* RFC 3339, with any offset, after 1970. */
bool clock_parse(const char *text, int64_t *time);

/* Reads "250ms", "30s", "1.5m", "2d" or "1h30m", up to ten years. */
bool duration_parse(const char *text, int64_t *ms);
/* In the largest unit that keeps it whole. */
struct clock_text duration_format(int64_t ms);
