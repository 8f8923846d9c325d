/* Reads multipart/form-data as it arrives. Pure. */
#pragma once

#include "base/loop.h"

enum multipart_event {
    /* It needs more input. */
    MULTIPART_WAITS,
    /* A part's head has been read, and `filename` is set. */
    MULTIPART_BEGAN,
    /* A part has, or the preamble. */
    MULTIPART_ENDED,
    /* The last part has ended. What follows is dropped. */
    MULTIPART_OVER,
};

/* Starts out zeroed. */
struct multipart {
    /* NULL if the part is no file. A part that is named "file" is one, if need be with an empty name. */
    char *filename;

    char delimiter[80];
    enum {
        MULTIPART_AT_START,
        MULTIPART_IN_PREAMBLE,
        MULTIPART_IN_HEAD,
        MULTIPART_IN_BODY,
    } phase;
};

int multipart_start(struct multipart *parser, const char *content_type, struct error *err);
/* An event, or an error. Moves to `content` what it finds of the current part, or of the preamble. */
int multipart_read(struct multipart *parser, struct evbuffer *in, struct evbuffer *content,
                   struct error *err);
void multipart_done(struct multipart *parser);
