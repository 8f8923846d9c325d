/* A guest's DNS queries. */
#include "fuzz.h"
#include "services/gateway/worker/dns.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct dns_query query, again;
    const struct bytes record = {(uint8_t *)data, size};
    int code = dns_read(data, size, &query);
    if (code < 0)
        return 0;
    AUTO_BUFFER struct evbuffer *out = evbuffer_new();
    dns_write(&query, code, &record, code == DNS_OK, DNS_DATAGRAM_MAX, out);
    size_t written = evbuffer_get_length(out);
    uint8_t *answer = evbuffer_pullup(out, -1);
    assert(written <= DNS_DATAGRAM_MAX);
    /* An answer is never answered, and repeats the question. */
    assert(dns_read(answer, written, &again) < 0);
    answer[2] &= 0x7f;
    assert(code != DNS_OK ||
           (dns_read(answer, written, &again) == DNS_OK && strcmp(again.host.text, query.host.text) == 0));
    return 0;
}
