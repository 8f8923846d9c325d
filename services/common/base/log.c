#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

static const char *const LEVELS[] = {"debug", "info", "warning", "error"};
static const char *program_name = "berth";
static enum log_level threshold = LOG_LEVEL_INFO;

void log_setup(const char *program, const char *level) {
    program_name = program;
    for (size_t i = 0; i < COUNT(LEVELS); i++)
        if (streq(level, LEVELS[i]))
            threshold = (enum log_level)i;
}

void log_at(enum log_level level, const char *format, ...) {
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
        xasprintf("%s %s %s: %s\n", clock_format(clock_now()).text, LEVELS[level], program_name, safe);
    /* One write, so that lines of different threads stay whole. */
    (void)!write(STDERR_FILENO, line, strlen(line));
    errno = saved;
}
