/* The parser of responses from servers in the guest. */
#include "fuzz.h"
#include "http/response.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(http_response_done) struct http_response response = {0};
    http_response_start(&response, size % 7 == 0);
    size_t piece = take_piece_size(&data, &size);
    struct error err;
    for (size_t at = 0; at < size; at += MIN(piece, size - at))
        if (http_response_feed(&response, data + at, MIN(piece, size - at), &err) < 0)
            return 0;
    (void)http_response_finish(&response, &err);
    if (!response.has_head)
        return 0;
    /* What the edge relies on when it writes the response out again. */
    assert(response.status == 101 || (response.status >= 200 && response.status <= 599));
    assert(response.status == 101 || response.content_length < 0 ||
           (int64_t)evbuffer_get_length(response.body) <= response.content_length);
    for (size_t i = 0; i < response.header_count; i++)
        assert(*response.headers[i].name && !strpbrk(response.headers[i].name, "\r\n: "));
    return 0;
}
