/* Writes builds' rows and logs, and clears up after builds that have ended or lost their edge. */
#pragma once

#include "call.h"

#define BUILD_ID_PREFIX "bld_"
/* SQL: after so long without a sign of life, a build's edge counts as gone. */
#define BUILD_SILENCE "interval '20 s'"

struct build_news {
    struct id id, organization_id, project_id;
    char name[128], step[256], digest[80];
    const char *state;
    struct error failure;
    int64_t retry_after_s;
    /* Output that is not written yet, and how many bytes and lines there have been with it. */
    struct evbuffer *log;
    int64_t log_end, log_lines;
    bool is_new;

    /* The results: it has been asked to stop; or its row is another run's, or has been given up. */
    bool canceled, disowned;
};

int64_t count_lines(const void *text, size_t size);

/* In a transaction. */
void build_record(struct db *db, struct build_news *news);

/* Now, and from then on every few seconds. */
void builds_sweep(void);
