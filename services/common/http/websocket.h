/* The server's side of RFC 6455, without extensions. It does no I/O. */
#pragma once

#include "http/server.h"

#define WS_MESSAGE_MAX MIB

enum ws_opcode {
    WS_CONTINUATION = 0,
    WS_TEXT = 1,
    WS_BINARY = 2,
    WS_CLOSE = 8,
    WS_PING = 9,
    WS_PONG = 10
};
enum ws_status {
    WS_NORMAL = 1000,
    WS_PROTOCOL_ERROR = 1002,
    WS_NOT_UTF8 = 1007,
    WS_TOO_LARGE = 1009
};

/* Checks the handshake, and adds the header that accepts it. */
int ws_accept(struct http_request *request, struct error *err);

/* Starts out zeroed. */
struct ws_parser {
    /* The fragments so far of a message of this kind; WS_CONTINUATION between messages. */
    enum ws_opcode opcode;
    struct bytes fragments;
    /* After a failure: what to close with. */
    enum ws_status status;
};
void ws_parser_done(struct ws_parser *parser);

/* 1 with a whole message or control frame, whose payload the caller frees; 0 if more must arrive; or an
 * error. */
int ws_read(struct ws_parser *parser, struct evbuffer *in, enum ws_opcode *opcode, struct bytes *payload,
            struct error *err);

void ws_write(struct evbuffer *out, enum ws_opcode opcode, const void *data, size_t size);
void ws_write_close(struct evbuffer *out, enum ws_status status);
