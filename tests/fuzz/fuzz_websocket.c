/* The WebSocket parser, which must give the same messages however its input is split. */
#include "fuzz.h"
#include "http/websocket.h"

static void parse(const uint8_t *data, size_t size, size_t piece, struct evbuffer *transcript) {
    AUTO(ws_parser_done) struct ws_parser parser = {0};
    AUTO_BUFFER struct evbuffer *in = checked(evbuffer_new());
    int r = 0;
    for (size_t at = 0; at < size && r == 0; at += MIN(piece, size - at)) {
        (void)evbuffer_add(in, data + at, MIN(piece, size - at));
        enum ws_opcode opcode;
        for (struct bytes payload; (r = ws_read(&parser, in, &opcode, &payload, &(struct error){0})) > 0;
             bytes_done(&payload)) {
            assert(opcode != WS_CONTINUATION && payload.size <= (opcode >= WS_CLOSE ? 125 : WS_MESSAGE_MAX));
            assert(opcode != WS_TEXT || utf8_valid(payload.data, payload.size));
            ws_write(transcript, opcode, payload.data, payload.size);
        }
    }
    ws_write_close(transcript, r < 0 ? parser.status : WS_NORMAL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_BUFFER struct evbuffer *whole = checked(evbuffer_new());
    AUTO_BUFFER struct evbuffer *split = checked(evbuffer_new());
    size_t piece = take_piece_size(&data, &size);
    parse(data, size, SIZE_MAX, whole);
    parse(data, size, piece, split);
    assert(evbuffer_get_length(whole) == evbuffer_get_length(split));
    assert(memcmp(evbuffer_pullup(whole, -1), evbuffer_pullup(split, -1), evbuffer_get_length(whole)) == 0);
    return 0;
}
