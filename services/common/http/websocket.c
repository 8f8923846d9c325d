#include "http/websocket.h"

#include <openssl/evp.h>

#include "crypto/crypto.h"

enum {
    FIN = 0x80,
    RESERVED = 0x70,
    CONTROL = 0x08,
    MASKED = 0x80,
    LENGTH_16 = 126,
    LENGTH_64 = 127,
    MASK_SIZE = 4,
    HEADER_MAX = 14
};

int ws_accept(struct http_request *request, struct error *err) {
    const char *key = http_header(request, "Sec-WebSocket-Key") ?: "";
    AUTO_BYTES struct bytes nonce = {0};
    if (strcasecmp(http_header(request, "Upgrade") ?: "", "websocket") != 0 ||
        !streq(request->method, "GET") || !request->body_complete ||
        !base64_decode(key, strlen(key), &nonce) || nonce.size != 16)
        return error_set(err, -EINVAL, "this route is a WebSocket, and the request is no handshake for one");
    if (!streq(http_header(request, "Sec-WebSocket-Version") ?: "", "13")) {
        http_add_header(request, "Sec-WebSocket-Version", "13");
        return error_set(err, -EINVAL, "Sec-WebSocket-Version must be 13");
    }
    AUTO_FREE char *challenge = xasprintf("%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key);
    uint8_t digest[20];
    if (!EVP_Digest(challenge, strlen(challenge), digest, NULL, EVP_sha1(), NULL))
        abort();
    AUTO_FREE char *answer = base64_encode(digest, sizeof digest);
    http_add_header(request, "Sec-WebSocket-Accept", "%s", answer);
    return 0;
}

void ws_parser_done(struct ws_parser *parser) {
    bytes_done(&parser->fragments);
}

static int refuse(struct ws_parser *parser, enum ws_status status, const char *why, struct error *err) {
    parser->status = status;
    return error_set(err, -EINVAL, "WebSocket: %s", why);
}

struct frame {
    enum ws_opcode opcode;
    bool final;
    size_t header_size;
    uint64_t length;
    uint8_t mask[MASK_SIZE];
};

/* 1 once the whole frame has arrived. A bad header is refused without waiting for its payload. */
static int peek_frame(struct ws_parser *parser, struct evbuffer *in, struct frame *frame, struct error *err) {
    uint8_t header[HEADER_MAX];
    ev_ssize_t have = evbuffer_copyout(in, header, sizeof header);
    if (have < 2)
        return 0;
    *frame =
        (struct frame){.opcode = header[0] & 15, .final = header[0] & FIN, .length = header[1] & ~MASKED};
    bool is_control = frame->opcode & CONTROL;
    if (header[0] & RESERVED || !(header[1] & MASKED) || (frame->opcode & ~CONTROL) > WS_BINARY)
        return refuse(parser, WS_PROTOCOL_ERROR, "a frame is unmasked, or uses reserved bits", err);
    if (is_control ? !frame->final || frame->length >= LENGTH_16
                   : (frame->opcode == WS_CONTINUATION) == (parser->opcode == WS_CONTINUATION))
        return refuse(parser, WS_PROTOCOL_ERROR, "a frame is fragmented wrongly, or too long for its kind",
                      err);

    size_t extra = frame->length == LENGTH_64 ? 8 : frame->length == LENGTH_16 ? 2 : 0;
    frame->header_size = 2 + extra + MASK_SIZE;
    if ((size_t)have < frame->header_size)
        return 0;
    for (size_t i = 0; i < extra; i++)
        frame->length = (i ? frame->length << 8 : 0) | header[2 + i];
    memcpy(frame->mask, header + 2 + extra, MASK_SIZE);
    if (!is_control && frame->length > WS_MESSAGE_MAX - parser->fragments.size)
        return refuse(parser, WS_TOO_LARGE, "a message is larger than 1 MiB", err);
    return evbuffer_get_length(in) >= frame->header_size + frame->length;
}

int ws_read(struct ws_parser *parser, struct evbuffer *in, enum ws_opcode *opcode, struct bytes *payload,
            struct error *err) {
    struct frame frame;
    int r;
    while ((r = peek_frame(parser, in, &frame, err)) > 0) {
        struct bytes control = {0}, *to = frame.opcode & CONTROL ? &control : &parser->fragments;
        to->data = xrealloc(to->data, to->size + frame.length + 1, 1);
        (void)evbuffer_drain(in, frame.header_size);
        (void)evbuffer_remove(in, to->data + to->size, frame.length);
        for (size_t i = 0; i < frame.length; i++)
            to->data[to->size++] ^= frame.mask[i % MASK_SIZE];
        to->data[to->size] = '\0';
        if (to == &control) {
            *opcode = frame.opcode;
            *payload = control;
            return 1;
        }
        parser->opcode = frame.opcode ?: parser->opcode;
        if (!frame.final)
            continue;
        if (parser->opcode == WS_TEXT && !utf8_valid(to->data, to->size))
            return refuse(parser, WS_NOT_UTF8, "a text message is not UTF-8", err);
        *opcode = TAKE_AS(parser->opcode, WS_CONTINUATION);
        *payload = TAKE_AS(parser->fragments, (struct bytes){0});
        return 1;
    }
    return r;
}

void ws_write(struct evbuffer *out, enum ws_opcode opcode, const void *data, size_t size) {
    size_t extra = size > UINT16_MAX ? 8 : size >= LENGTH_16 ? 2 : 0;
    uint8_t header[HEADER_MAX] = {FIN | opcode, extra == 8 ? LENGTH_64 : extra ? LENGTH_16 : size};
    for (size_t i = 0; i < extra; i++)
        header[2 + i] = size >> 8 * (extra - 1 - i);
    (void)evbuffer_add(out, header, 2 + extra);
    (void)evbuffer_add(out, data, size);
}

void ws_write_close(struct evbuffer *out, enum ws_status status) {
    ws_write(out, WS_CLOSE, (uint8_t[]){status >> 8, status & 255}, 2);
}
