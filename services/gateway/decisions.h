/* The egress log, on its way to the scheduler. What a flood adds is counted, not kept. */
#pragma once

#include "base/base.h"

enum {
    RECENT_DECISIONS = 64
};

/* One sandbox's share. It starts out zeroed. Allowed and refused ones are limited apart. */
struct log_budget {
    struct {
        int64_t spent_until;
        uint64_t dropped;
    } kinds[2];
    struct {
        uint64_t hash;
        int64_t at;
    } recent[RECENT_DECISIONS];
};

void decision_record(struct log_budget *budget, const char *sandbox_id, const char *host, int port,
                     bool allowed, const char *reason);
/* Serves the edge, which asks for what is waiting to be recorded before it reads the log. */
int decisions_listen(struct error *err);
