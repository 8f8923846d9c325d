/* The hosts and paths in a guest's requests. */
#include "base/text.h"
#include "fuzz.h"
#include "network/host.h"
#include "network/path.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *text = xmemdup(data, size);
    struct host host, again;
    int port;
    if (authority_parse(text, &host, &port) || host_parse(text, size, &host)) {
        assert(text_is(host.text, LOWER DIGITS "-_.:", 1, HOST_NAME_LENGTH_MAX));
        assert(host_parse(host.text, strlen(host.text), &again) && streq(again.text, host.text));
    }
    assert(!path_surely_under(text, "/a") || path_possibly_under(text, "/a"));
    return 0;
}
