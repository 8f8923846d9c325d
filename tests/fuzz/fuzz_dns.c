/* A guest's DNS queries. */
#include "fuzz.h"
#include "services/gateway/worker/dns.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct dns_query query, again;
    const struct address addresses[8] = {0};
    uint8_t answer[DNS_MESSAGE_MAX];
    int code = dns_read(data, size, &query);
    if (code < 0)
        return 0;
    size_t written = dns_write(&query, code, addresses, code == DNS_OK ? COUNT(addresses) : 0, answer);
    /* An answer is never answered, and repeats the question. */
    assert(dns_read(answer, written, &again) < 0);
    answer[2] &= 0x7f;
    assert(code != DNS_OK ||
           (dns_read(answer, written, &again) == DNS_OK && strcmp(again.host.text, query.host.text) == 0));
    return 0;
}
