/* One line per message on stderr. Control characters are escaped, so users' text cannot forge a line. */
#pragma once

#include "base/base.h"

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR
};

/* `program` must outlive the process. `level` is a level's name in lower case. */
void log_setup(const char *program, const char *level, bool json);
/* `request_id` is that of the API call or bus command which the message is about; it may be empty. */
void log_request(enum log_level level, const char *request_id, const char *format, ...) PRINTF(3, 4);

#define log_at(level, ...) log_request(level, "", __VA_ARGS__)

#define log_debug(...) log_at(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_at(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_at(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_at(LOG_LEVEL_ERROR, __VA_ARGS__)
