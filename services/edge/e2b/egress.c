#include "egress.h"

#include "network/check.h"
#include "network/host.h"

#define ALL_TRAFFIC "0.0.0.0/0"

enum {
    ADDRESS_BITS = 128,
    V4_BITS = 32
};

static bool covers(struct cidr outer, struct cidr inner) {
    return outer.bits <= inner.bits && cidr_contains(outer, inner.base);
}

static json_t *range_rule(struct cidr range) {
    unsigned bits = range.bits - (address_is_v4(range.base) ? ADDRESS_BITS - V4_BITS : 0);
    return json_pack("{so}", "cidr", json_sprintf("%s/%u", address_format(range.base).text, bits));
}

static void add_difference(json_t *rules, struct cidr range, const struct cidr *holes, size_t count) {
    bool is_cut = false;
    for (size_t i = 0; i < count; i++) {
        if (covers(holes[i], range))
            return;
        is_cut |= covers(range, holes[i]);
    }
    if (!is_cut || json_array_size(rules) > RULES_MAX) {
        (void)json_array_append_new(rules, range_rule(range));
        return;
    }
    struct cidr half = {range.base, range.bits + 1};
    uint8_t bit = 0x80 >> range.bits % 8;
    half.base.bytes[range.bits / 8] &= ~bit;
    add_difference(rules, half, holes, count);
    half.base.bytes[range.bits / 8] |= bit;
    add_difference(rules, half, holes, count);
}

static bool has_all(const struct strings *list) {
    for (size_t i = 0; i < list->count; i++)
        if (streq(list->items[i], ALL_TRAFFIC) || streq(list->items[i], "*"))
            return true;
    return false;
}

int egress_apply(const struct egress *egress, json_t *policy, struct error *err) {
    json_t *rules = json_object_get(policy, "egress"), *allow = json_object_get(rules, "allow"),
           *deny = json_object_get(rules, "deny");
    bool opens = has_all(&egress->allow), closes = !egress->internet || has_all(&egress->deny);
    if (opens || closes)
        (void)json_object_set_new(rules, "default_action", json_string(opens ? "allow" : "deny"));
    if (closes)
        (void)json_array_clear(allow);
    AUTO_FREE struct cidr *holes = xcalloc(egress->allow.count + 1, sizeof *holes);
    size_t count = 0;
    for (size_t i = 0; i < egress->allow.count; i++) {
        const char *entry = egress->allow.items[i], *name = skip_prefix(entry, "*.") ?: entry;
        if (streq(entry, ALL_TRAFFIC) || streq(entry, "*"))
            continue;
        if (cidr_parse(entry, &holes[count]))
            (void)json_array_append_new(allow, range_rule(holes[count++]));
        else if (host_parse(name, strlen(name), &(struct host){0}))
            (void)json_array_append_new(
                allow, json_pack("{ss}", name == entry ? "domain" : "wildcard_domain", entry));
        else
            return error_set(err, -EINVAL, "allowOut has \"%.100s\", which is no address, range or domain",
                             entry);
    }
    for (size_t i = 0; i < egress->deny.count; i++) {
        struct cidr range;
        if (!cidr_parse(egress->deny.items[i], &range))
            return error_set(err, -EINVAL, "denyOut has \"%.100s\", which is no address or range",
                             egress->deny.items[i]);
        if (!opens && !closes)
            add_difference(deny, range, holes, count);
    }
    if (json_array_size(deny) > RULES_MAX)
        return error_set(err, -EINVAL, "denyOut without allowOut comes to more than %d ranges", RULES_MAX);
    return 0;
}
