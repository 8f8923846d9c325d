/* The multipart reader, which must make nothing up and hold little back. */
#include "fuzz.h"
#include "http/multipart.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_BUFFER struct evbuffer *in = checked(evbuffer_new());
    AUTO_BUFFER struct evbuffer *content = checked(evbuffer_new());
    AUTO(multipart_done) struct multipart parser = {0};
    struct error err;
    size_t piece = take_piece_size(&data, &size);
    AUTO_FREE char *type = xmemdup(data, size);
    (void)multipart_start(&parser, type, &err);
    int event = multipart_start(&parser, "multipart/form-data; boundary=b", &err);
    (void)evbuffer_add_printf(in, "--b\r\nContent-Disposition: form-data; filename=");
    for (size_t at = 0; at < size && event == MULTIPART_WAITS; at += MIN(piece, size - at)) {
        (void)evbuffer_add(in, data + at, MIN(piece, size - at));
        do
            event = multipart_read(&parser, in, content, &err);
        while (event == MULTIPART_BEGAN || event == MULTIPART_ENDED);
        assert(parser.phase == MULTIPART_IN_HEAD || evbuffer_get_length(in) < strlen(parser.delimiter));
    }
    assert(evbuffer_get_length(content) <= size);
    return 0;
}
