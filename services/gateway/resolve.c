#include "resolve.h"

#include <arpa/nameser.h>

#include "base/clock.h"
#include "base/text.h"
#include "crypto/crypto.h"
#include "model/wire_error.h"
#include "resolver.h"

enum {
    CACHE_SLOTS = 256,
    CACHE_MAX_S = 30
};

struct query {
    struct host host;
    bool asks_ipv6;
    resolved_fn *fn;
    void *ctx;
};

/* A guest's look-up is nearly always followed by a connection. */
static struct slot {
    char *name;
    int64_t until;
    struct addresses addresses;
} cache[CACHE_SLOTS];

static struct slot *slot_of(const char *name) {
    return &cache[sha256(name, strlen(name)).bytes[0] % CACHE_SLOTS];
}

static void ask(struct query *query);

/* Lowers *ttl_s to the shortest lifetime among them. */
static int read_ipv4(const uint8_t *answer, int size, struct addresses *out, int *ttl_s) {
    struct ares_addrttl found[ADDRESSES_MAX];
    int count = ADDRESSES_MAX, status = ares_parse_a_reply(answer, size, NULL, found, &count);
    for (int i = 0; status == ARES_SUCCESS && i < count; i++) {
        out->items[out->count++] = address_from_v4(&found[i].ipaddr);
        *ttl_s = MIN(*ttl_s, found[i].ttl);
    }
    return status;
}

static int read_ipv6(const uint8_t *answer, int size, struct addresses *out, int *ttl_s) {
    struct ares_addr6ttl found[ADDRESSES_MAX];
    int count = ADDRESSES_MAX, status = ares_parse_aaaa_reply(answer, size, NULL, found, &count);
    for (int i = 0; status == ARES_SUCCESS && i < count; i++) {
        memcpy(&out->items[out->count++], &found[i].ip6addr, sizeof(struct address));
        *ttl_s = MIN(*ttl_s, found[i].ttl);
    }
    return status;
}

static void on_answer(void *arg, int status, const uint8_t *answer, int size) {
    AUTO_FREE struct query *query = arg;
    struct addresses addresses = {0};
    int ttl_s = CACHE_MAX_S;
    if (status == ARES_SUCCESS)
        status = (query->asks_ipv6 ? read_ipv6 : read_ipv4)(answer, size, &addresses, &ttl_s);
    /* An answer may hold only an alias. */
    bool is_empty = status == ARES_SUCCESS || status == ARES_ENODATA;
    struct error err;
    if (addresses.count) {
        struct slot *slot = slot_of(query->host.text);
        free(slot->name);
        *slot = (struct slot){xstrdup(query->host.text), clock_monotonic_ms() + ttl_s * SECOND_MS, addresses};
        query->fn(query->ctx, &addresses, NULL);
    } else if (is_empty && !TAKE_AS(query->asks_ipv6, true)) {
        ask(TAKE(query));
    } else {
        if (is_empty || status == ARES_ENOTFOUND)
            error_set(&err, ERR_NOT_FOUND, "the name has no address");
        else
            error_set(&err, ERR_SERVICE_UNAVAILABLE, "the name server failed: %s", ares_strerror(status));
        query->fn(query->ctx, &addresses, &err);
    }
}

static void ask(struct query *query) {
    resolver_query(query->host.text, query->asks_ipv6 ? ns_t_aaaa : ns_t_a, on_answer, query);
}

void resolve(const struct host *host, resolved_fn *fn, void *ctx) {
    const struct slot *slot = slot_of(host->text);
    if (host->is_address)
        fn(ctx, &(struct addresses){{host->address}, 1}, NULL);
    else if (slot->name && streq(slot->name, host->text) && slot->until > clock_monotonic_ms())
        fn(ctx, &slot->addresses, NULL);
    else
        ask(xmemdup(&(struct query){*host, false, fn, ctx}, sizeof(struct query)));
}
