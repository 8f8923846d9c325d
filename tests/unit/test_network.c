/* Addresses, names, paths and rules. */
#include "base/fs.h"
#include "base/pb.h"
#include "host/reach.h"
#include "model/wire_error.h"
#include "network/check.h"
#include "network/path.h"
#include "settings/settings.h"
#include "test.h"
#include "json/network.h"

static struct address address_of(const char *text) {
    struct address address;
    assert_true(address_parse(text, &address));
    return address;
}

static void only_public_addresses_are_public(void **state) {
    static const char *const CLOSED[] = {"0.0.0.0",
                                         "0.1.2.3",
                                         "10.0.0.1",
                                         "10.255.255.255",
                                         "100.64.0.0",
                                         "100.100.100.200",
                                         "100.127.255.255",
                                         "127.0.0.1",
                                         "127.255.0.1",
                                         "168.63.129.16",
                                         "169.254.169.254",
                                         "172.16.0.0",
                                         "172.31.255.255",
                                         "192.0.0.192",
                                         "192.168.1.1",
                                         "198.18.0.1",
                                         "198.19.255.255",
                                         "224.0.0.1",
                                         "240.0.0.1",
                                         "255.255.255.255",
                                         "::",
                                         "::1",
                                         "::127.0.0.1",
                                         "::ffff:127.0.0.1",
                                         "::ffff:a9fe:a9fe",
                                         "0:0:0:0:0:FFFF:0A00:0001",
                                         "::ffff:0:10.0.0.1",
                                         "64:ff9b::10.0.0.1",
                                         "2002:a00:1::",
                                         "2001::1",
                                         "fc00::1",
                                         "fd00:ec2::254",
                                         "fe80::1",
                                         "fec0::1",
                                         "ff02::1"};
    static const char *const OPEN[] = {"9.255.255.255",      "11.0.0.0",       "100.63.255.255",
                                       "100.128.0.0",        "172.15.255.255", "172.32.0.0",
                                       "198.20.0.0",         "203.0.113.9",    "223.255.255.255",
                                       "::ffff:203.0.113.9", "2001:db8::1",    "2600::"};
    for (size_t i = 0; i < COUNT(CLOSED); i++)
        assert_string_equal(address_is_public(address_of(CLOSED[i])) ? CLOSED[i] : "", "");
    for (size_t i = 0; i < COUNT(OPEN); i++)
        assert_string_equal(address_is_public(address_of(OPEN[i])) ? "" : OPEN[i], "");
}

/* It asks the kernel for routes, and sends no packet. */
static void the_operator_opens_private_ranges_but_not_berth_s_ports(void **state) {
    struct error err;
    assert_int_equal(settings_set("gateway.allow_private", "10.1.0.0/16, 127.0.0.0/8,fd00:1::/32", &err), 0);
    assert_int_equal(reach_prepare(&err), 0);
    static const struct {
        const char *address;
        int port, result;
    } CASES[] = {{"10.1.2.3", 80},
                 {"::ffff:10.1.2.3", 80},
                 {"fd00:1::5", 80},
                 {"127.0.0.1", 80},
                 {"10.1.2.3", 7780},
                 {"10.2.0.1", 80, ERR_FORBIDDEN},
                 {"::1", 80, ERR_FORBIDDEN},
                 {"169.254.169.254", 80, ERR_FORBIDDEN},
                 {"127.0.0.1", 7780, ERR_FORBIDDEN},
                 {"127.0.0.2", 4222, ERR_FORBIDDEN}};
    for (size_t i = 0; i < COUNT(CASES); i++)
        assert_int_equal(reach_check(address_of(CASES[i].address), CASES[i].port, &err), CASES[i].result);
}

static void a_range_holds_what_shares_its_first_bits(void **state) {
    for (int round = 0; round < 20000; round++) {
        uint32_t base = draw(), other = base ^ (uint32_t)draw() >> draw_below(32), bits = draw_below(33);
        struct cidr range;
        assert_true(cidr_parse(
            PATH("%s/%u", address_format(address_from_v4(&(uint32_t){htonl(base)})).text, bits), &range));
        assert_int_equal(cidr_contains(range, address_from_v4(&(uint32_t){htonl(other)})),
                         (uint64_t)(base ^ other) >> (32 - bits) == 0);
    }
    struct cidr all;
    assert_true(cidr_parse("::/0", &all));
    assert_false(cidr_contains(all, address_of("203.0.113.9")));
}

static void hosts_have_one_form(void **state) {
    static const char *const CASES[][2] = {{"API.Example.com.", "api.example.com 0"},
                                           {"a_b.example.com:08443", "a_b.example.com 8443"},
                                           {"[::FFFF:203.0.113.9]:80", "203.0.113.9 80"},
                                           {"[2001:DB8:0::1]", "2001:db8::1 0"},
                                           {"203.0.113.9.", "203.0.113.9 0"},
                                           {""},
                                           {"."},
                                           {"a..example.com"},
                                           {"example.com.."},
                                           {".example.com"},
                                           {"*.example.com"},
                                           {"a b"},
                                           {"a@example.com"},
                                           {"example.com:"},
                                           {"example.com:0"},
                                           {"example.com:65536"},
                                           {"example.com:+80"},
                                           {"[example.com]"},
                                           {"[::1"},
                                           {"::1"},
                                           {"2130706433"},
                                           {"0x7f000001"},
                                           {"0177.0.0.1"},
                                           {"127.1"},
                                           {"127.0.0.0x1"},
                                           {"[fe80::1%eth0]"},
                                           {"\xc3\xa9.example.com"}};
    for (size_t i = 0; i < COUNT(CASES); i++) {
        struct host host;
        int port;
        assert_string_equal(authority_parse(CASES[i][0], &host, &port) ? PATH("%s %d", host.text, port) : "",
                            CASES[i][1] ?: "");
    }
    assert_false(host_parse("a.example.com\0.example.org", 26, &(struct host){0}));
}

/* As a server that decodes `rounds` times, and then resolves dots and slashes. */
static char *as_a_server_reads(const char *path, int rounds) {
    AUTO_FREE char *text = xmemdup(path, strcspn(path, "?"));
    while (rounds-- > 0)
        for (char *at = text; (at = strchr(at, '%')); at++)
            if (strspn(at + 1, HEX_DIGITS) >= 2) {
                *at = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
                memmove(at + 1, at + 3, strlen(at + 3) + 1);
            }
    char *out = xcalloc(strlen(text) + 3, 1), *end = out;
    for (char *rest = text, *segment; (segment = strsep(&rest, "/\\"));) {
        segment[strcspn(segment, ";")] = '\0';
        if (streq(segment, ".."))
            *(end = strrchr(out, '/') ?: out) = '\0';
        else if (*segment && !streq(segment, "."))
            end = stpcpy(stpcpy(end, "/"), segment);
    }
    *end = '/';
    end[1] = '\0';
    return out;
}

static void no_reading_of_a_path_escapes_its_prefix(void **state) {
    static const char *const PIECES[] = {"/",     "/",   "/v2", "/v2/", "v2", "a", ".",   "..", "%2e",
                                         "%252e", "%2f", "%5c", "\\",   ";",  "?", "%76", "2"};
    int inside = 0, outside = 0;
    for (int round = 0; round < 100000; round++) {
        char path[64] = "/", *end = path + 1;
        for (size_t count = draw_below(7); count > 0; count--)
            end = stpcpy(end, PIECES[draw_below(COUNT(PIECES))]);
        bool surely = path_surely_under(path, "/v2"), possibly = path_possibly_under(path, "/v2/");
        inside += surely;
        outside += !possibly;
        for (int rounds = 1; rounds <= 2; rounds++) {
            AUTO_FREE char *read = as_a_server_reads(path, rounds);
            assert_string_equal((skip_prefix(read, "/v2/") ? possibly : !surely) ? "" : path, "");
        }
    }
    assert_true(inside > 500 && outside > 10000);
}

/* With ' for ". */
static Berth__NetworkPolicy *policy_of(const char *text) {
    AUTO_FREE char *copy = xasprintf("{'egress': {%s}}", text);
    for (char *quote; (quote = strchr(copy, '\''));)
        *quote = '"';
    AUTO_JSON json_t *json = json_loads(copy, 0, NULL);
    struct error err = {0};
    struct fields fields = fields_open(json, NETWORK_POLICY_FIELDS, &err);
    Berth__NetworkPolicy *policy = field_network_policy(&fields);
    assert_string_equal(err.message, "");
    assert_non_null(policy);
    return policy;
}

static void rules_have_their_defaults(void **state) {
#define NAME "{'domain': 'example.com'"
    static const struct {
        const char *policy, *host;
        int port;
        /* L, H, S and T for the ways that are allowed, and P for a POST of /a. */
        const char *ways;
    } CASES[] = {
        {"", "example.com", 443, ""},
        {"'allow': [" NAME "}]", "example.com", 443, "LHSP"},
        {"'allow': [" NAME "}]", "example.com", 8443, "L"},
        {"'allow': [" NAME ", 'ports': [8443]}]", "example.com", 443, "L"},
        {"'allow': [" NAME ", 'methods': ['GET']}]", "example.com", 80, "LH"},
        {"'allow': [" NAME ", 'ports': [22], 'protocol': 'tcp'}]", "example.com", 22, "LHSTP"},
        {"'allow': [{'cidr': '203.0.113.0/24'}]", "203.0.113.9", 22, "LHSTP"},
        {"'allow': [{'cidr': '0.0.0.0/0'}]", "example.com", 443, ""},
        {"'allow': [{'ip': '203.0.113.9', 'path_prefix': '/a'}]", "203.0.113.9", 80, "LHP"},
        {"'allow': [" NAME "}], 'deny': [" NAME "}]", "example.com", 443, ""},
        {"'default_action': 'allow'", "10.0.0.1", 443, ""},
        {"'default_action': 'allow', 'deny': [" NAME "}]", "example.com", 22, ""},
        {"'default_action': 'allow', 'deny': [" NAME ", 'ports': [22]}]", "example.com", 23, "LHSTP"},
        {"'default_action': 'allow', 'deny': [" NAME ", 'methods': ['POST']}]", "example.com", 443, "LH"},
        {"'default_action': 'allow', 'deny': [" NAME ", 'protocol': 'tcp'}]", "example.com", 443, "LHP"},
        {"'default_action': 'allow', 'allow': [{'set': 'gone'}]", "example.com", 443, ""},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        AUTO_PB Berth__NetworkPolicy *policy = policy_of(CASES[i].policy);
        struct host host;
        assert_true(host_parse(CASES[i].host, strlen(CASES[i].host), &host));
        char ways[8] = "", *end = ways;
        for (int way = WAY_LOOKUP; way <= WAY_TCP; way++)
            if (rules_decide(rulebook_for(policy), (struct question){&host, CASES[i].port, way}).allowed)
                *end++ = "LHST"[way];
        if (rules_decide(rulebook_for(policy),
                         (struct question){&host, CASES[i].port, WAY_HTTP, "POST", "/a"})
                .allowed)
            *end = 'P';
        assert_string_equal(PATH("%zu %s", i, ways), PATH("%zu %s", i, CASES[i].ways));
    }
}

#define PICK(...) (((const char *[]){__VA_ARGS__})[draw_below(COUNT(((const char *[]){__VA_ARGS__})))])

static char *draw_rule(void) {
    if (draw_below(3) == 0)
        return xasprintf("{%s%s}", PICK("'ip': '203.0.113.9'", "'cidr': '203.0.113.0/24'"),
                         PICK("", ", 'ports': [22]"));
    return xasprintf("{%s%s}", PICK("'domain': 'a.example.com'", "'wildcard_domain': '*.example.com'"),
                     PICK("", ", 'ports': [22]", ", 'ports': [443], 'protocol': 'tcp'",
                          ", 'methods': ['GET']", ", 'path_prefix': '/a'"));
}

static void deny_wins_and_the_named_rule_is_the_missing_one(void **state) {
    for (int round = 0; round < 3000; round++) {
        AUTO_FREE char *allow = draw_rule();
        AUTO_FREE char *deny = draw_rule();
        const char *name = PICK("a.example.com", "b.example.com", "example.com", "203.0.113.9");
        struct host host;
        assert_true(host_parse(name, strlen(name), &host));
        struct question question = {&host, (int[]){22, 80, 443}[draw_below(3)],
                                    draw() & 1 ? WAY_HTTP : WAY_TCP};
        if (question.way == WAY_HTTP) {
            question.method = PICK("GET", "POST");
            question.path = PICK("/", "/a/b?c", "/b");
        }
        AUTO_PB Berth__NetworkPolicy *open = policy_of(PATH("'allow': [%s]", allow));
        AUTO_PB Berth__NetworkPolicy *closed =
            policy_of(PATH("'default_action': 'allow', 'deny': [%s]", deny));
        AUTO_PB Berth__NetworkPolicy *both = policy_of(PATH("'allow': [%s], 'deny': [%s]", allow, deny));
        struct verdict verdict = rules_decide(rulebook_for(open), question);
        assert_int_equal(rules_decide(rulebook_for(both), question).allowed,
                         verdict.allowed && rules_decide(rulebook_for(closed), question).allowed);
        if (verdict.allowed)
            continue;
        AUTO_FREE char *reason = verdict_explain(rulebook_for(open), question, verdict);
        strrchr(reason, '}')[1] = '\0';
        AUTO_PB Berth__NetworkPolicy *mended =
            policy_of(PATH("'allow': [%s, %s]", allow, strchr(reason, '{')));
        assert_true(rules_decide(rulebook_for(mended), question).allowed);
    }
}

static void an_srv_look_up_lets_out_no_label_of_the_guest_s_choice(void **state) {
    static const char *const LABELS[] = {"_mongodb.", "_tcp.",   "_udp.",
                                         "_secret.",  "secret.", "_mongodb._tcp."};
    static const enum dns_type TYPES[] = {DNS_TYPE_A, DNS_TYPE_TXT, DNS_TYPE_SRV};
    AUTO_PB Berth__NetworkPolicy *policy = policy_of("'allow': [{'domain': 'example.com'}]");
    struct rulebook book = rulebook_for(policy);
    int services = 0;
    for (int round = 0; round < 20000; round++) {
        char text[128], *end = text;
        for (size_t count = draw_below(5); count > 0; count--)
            end = stpcpy(end, LABELS[draw_below(COUNT(LABELS))]);
        end = stpcpy(end, "example.com");
        enum dns_type type = TYPES[draw_below(COUNT(TYPES))];
        struct host name;
        assert_true(host_parse(text, end - text, &name));
        struct host subject = rules_lookup_subject(book, &name, type);
        bool is_service = type == DNS_TYPE_SRV && streq(text, "_mongodb._tcp.example.com");
        assert_int_equal(rules_decide(book, (struct question){&subject, 53, WAY_LOOKUP}).allowed,
                         is_service || streq(text, "example.com"));
        services += is_service;
    }
    assert_true(services > 100);
}

static int set_up(void **state) {
    struct error err;
    return operator_policy_load(&err);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_public_addresses_are_public),
        cmocka_unit_test(the_operator_opens_private_ranges_but_not_berth_s_ports),
        cmocka_unit_test(a_range_holds_what_shares_its_first_bits),
        cmocka_unit_test(hosts_have_one_form),
        cmocka_unit_test(no_reading_of_a_path_escapes_its_prefix),
        cmocka_unit_test(rules_have_their_defaults),
        cmocka_unit_test(an_srv_look_up_lets_out_no_label_of_the_guest_s_choice),
        cmocka_unit_test(deny_wins_and_the_named_rule_is_the_missing_one),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
