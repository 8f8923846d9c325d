/*
 * What a builder tells its edge: one JSON object on each line of stdout. First `accepted` with the name, then
 * any `step` and `log`, and last `digest`; or at any point `error` with a `code`.
 */
#pragma once

#include "base/base.h"

void report_accepted(const char *name);
/* What the build is at, which goes into the log too. */
void report_step(const char *format, ...) PRINTF(1, 2);
void report_note(const char *format, ...) PRINTF(1, 2);
/* A command's. The end of a character that is cut in two is waited for. */
void report_output(const void *data, size_t size);
/* Before a failure that a registry's rate limit has caused. */
void report_retry_after(int64_t seconds);
void report_success(const char *digest);
void report_failure(const struct error *err);
