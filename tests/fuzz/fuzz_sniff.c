/* A connection's first bytes. Half of the inputs become the extensions of a ClientHello. */
#include "base/loop.h"
#include "fuzz.h"
#include "services/gateway/worker/sniff.h"

static void wrap(struct evbuffer *buffer, const char *before, size_t size) {
    (void)evbuffer_prepend(buffer, &(uint16_t){htons(evbuffer_get_length(buffer))}, sizeof(uint16_t));
    (void)evbuffer_prepend(buffer, before, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* A version, the random bytes, no session, one cipher and no compression. */
    static const char START[41] = {3, 3, [36] = 2, '\xc0', 0x2b, 1, 0};
    AUTO_BUFFER struct evbuffer *input = checked(evbuffer_new());
    bool is_hello = size > 0 && *data & 1;
    (void)evbuffer_add(input, data + (size > 0), size - (size > 0));
    if (is_hello) {
        wrap(input, START, sizeof START);
        wrap(input, "\1\0", 2);
        wrap(input, "\x16\3\1", 3);
    }
    struct hello hello;
    struct host again;
    enum sniffed kind = sniff(evbuffer_pullup(input, -1), evbuffer_get_length(input), &hello);
    assert(!is_hello || kind == SNIFFED_TLS || kind == SNIFFED_OTHER);
    assert(!*hello.host.text ||
           (kind == SNIFFED_TLS && host_parse(hello.host.text, strlen(hello.host.text), &again)));
    return 0;
}
