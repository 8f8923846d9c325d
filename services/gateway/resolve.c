#include "resolve.h"

#include <event2/dns.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/text.h"
#include "crypto/crypto.h"
#include "model/wire_error.h"
#include "settings/settings.h"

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

static struct evdns_base *dns;
/* A guest's look-up is nearly always followed by a connection. */
static struct slot {
    char *name;
    int64_t until;
    struct addresses addresses;
} cache[CACHE_SLOTS];

static void stay_quiet(int is_warning, const char *message) {
}

int resolve_start(struct error *err) {
    const char *given = setting_text("gateway.resolver");
    evdns_set_log_fn(stay_quiet);
    dns = checked(evdns_base_new(loop_base(), 0));
    if (!*given)
        (void)evdns_base_resolv_conf_parse(dns, DNS_OPTION_NAMESERVERS, "/etc/resolv.conf");
    else if (evdns_base_nameserver_ip_add(dns, given) != 0)
        return error_set(err, -EINVAL,
                         "gateway.resolver must be ADDRESS:PORT, with a route to it; \"%s\" is not", given);
    /* All sandboxes share the queue, so it must have room for one's slow names. Not every server keeps case.
     */
    static const char *const OPTIONS[][2] = {
        {"timeout", "2"}, {"attempts", "2"}, {"max-inflight", "16384"}, {"randomize-case", "0"}};
    for (size_t i = 0; i < COUNT(OPTIONS); i++)
        (void)evdns_base_set_option(dns, OPTIONS[i][0], OPTIONS[i][1]);
    return 0;
}

static struct slot *slot_of(const char *name) {
    return &cache[sha256(name, strlen(name)).bytes[0] % CACHE_SLOTS];
}

static void ask(struct query *query);

static void on_answer(int result, char type, int count, int ttl_s, void *found, void *arg) {
    AUTO_FREE struct query *query = arg;
    struct addresses addresses = {.count = result == DNS_ERR_NONE ? MIN(count, ADDRESSES_MAX) : 0};
    for (size_t i = 0; i < addresses.count; i++)
        addresses.items[i] =
            type == DNS_IPv4_A ? address_from_v4((uint32_t *)found + i) : ((struct address *)found)[i];
    struct error err;
    if (addresses.count) {
        struct slot *slot = slot_of(query->host.text);
        free(slot->name);
        *slot = (struct slot){xstrdup(query->host.text),
                              clock_monotonic_ms() + MIN(ttl_s, CACHE_MAX_S) * SECOND_MS, addresses};
        query->fn(query->ctx, &addresses, NULL);
    } else if (result == DNS_ERR_NODATA && !TAKE_AS(query->asks_ipv6, true)) {
        ask(TAKE(query));
    } else {
        if (result == DNS_ERR_NODATA || result == DNS_ERR_NOTEXIST)
            error_set(&err, ERR_NOT_FOUND, "the name has no address");
        else
            error_set(&err, ERR_SERVICE_UNAVAILABLE, "the name server failed: %s",
                      evdns_err_to_string(result));
        query->fn(query->ctx, &addresses, &err);
    }
}

static void ask(struct query *query) {
    /* With no server, libevent would keep the request for ever. */
    if (evdns_base_count_nameservers(dns) == 0 ||
        !(query->asks_ipv6 ? evdns_base_resolve_ipv6 : evdns_base_resolve_ipv4)(
            dns, query->host.text, DNS_QUERY_NO_SEARCH, on_answer, query))
        on_answer(DNS_ERR_UNKNOWN, 0, 0, 0, NULL, query);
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
