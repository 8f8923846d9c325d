#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

static const char *const LEVELS[] = {"debug", "info", "warning", "error"};
static const char *program_name = "berth";
static enum log_level threshold = LOG_LEVEL_INFO;
static bool as_json;

void log_setup(const char *program, const char *level, bool json) {
    program_name = program;
    as_json = json;
    for (size_t i = 0; i < COUNT(LEVELS); i++)
        if (streq(level, LEVELS[i]))
            threshold = (enum log_level)i;
}

/* Of text that is printable, only these two need an escape. */
static char *json_escaped(const char *text) {
    char *out = xcalloc(strlen(text) + 1, 2);
    for (char *at = out; *text; *at++ = *text++)
        if (*text == '"' || *text == '\\')
            *at++ = '\\';
    return out;
}

static char *line_of(enum log_level level, const char *request_id, const char *message) {
    struct clock_text time = clock_format(clock_now());
    if (!as_json)
        return xasprintf("%s %s %s%s%s: %s\n", time.text, LEVELS[level], program_name, *request_id ? " " : "",
                         request_id, message);
    AUTO_FREE char *escaped = json_escaped(message);
    return xasprintf("{\"time\":\"%s\",\"level\":\"%s\",\"service\":\"%s\",%s%s%s\"message\":\"%s\"}\n",
                     time.text, LEVELS[level], program_name, *request_id ? "\"request_id\":\"" : "",
                     request_id, *request_id ? "\"," : "", escaped);
}

void log_request(enum log_level level, const char *request_id, const char *format, ...) {
    if (level < threshold)
        return;
    int saved = errno;
    char message[2048];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);

    AUTO_FREE char *safe = text_printable(message);
    AUTO_FREE char *line =
        line_of(level, text_is(request_id, LOWER UPPER DIGITS "_-", 1, 64) ? request_id : "", safe);
    /* One write, so that lines of different threads stay whole. */
    (void)!write(STDERR_FILENO, line, strlen(line));
    errno = saved;
}
