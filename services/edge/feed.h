/* Rows of the database as server-sent events, from Last-Event-ID on and as they are added. */
#pragma once

#include "call.h"

struct feed {
    /* The last position that has been read. */
    int64_t after;
    /* For the source to set: the next rows, each with a `position`; whether more wait; whether none will
     * follow. */
    PGresult *rows;
    bool more, over;
};

struct feed_source {
    /* On a worker. */
    void (*read)(struct db *db, struct call *call, struct feed *feed);
    void (*emit)(struct call *call, struct row row, int64_t after);
    /* Before the response ends. May be NULL. */
    call_fn *end;
};

/* It reads again whenever `topic` of events.h wakes it. `after` is for a client that does not resume. */
void feed_serve(struct call *call, const struct feed_source *source, const char *topic, int64_t after);
