/* E2B's lists of destinations, and its uploads' multipart bodies. */
#include "base/pb.h"
#include "http/multipart.h"
#include "services/edge/e2b/egress.h"
#include "test.h"
#include "json/network.h"

static void add_ranges(struct strings *list) {
    for (size_t count = draw_below(5); count > 0; count--)
        strings_add(list, "203.0.113.%zu/%zu", draw_below(256), 24 + draw_below(9));
}

static bool lists(const struct strings *list, struct address address) {
    struct cidr range;
    for (size_t i = 0; i < list->count; i++)
        if (cidr_parse(list->items[i], &range) && cidr_contains(range, address))
            return true;
    return false;
}

static void the_policy_decides_as_the_lists_do(void **state) {
    for (int round = 0; round < 500; round++) {
        AUTO(strings_done) struct strings allow = {0};
        AUTO(strings_done) struct strings deny = {0};
        add_ranges(&allow);
        add_ranges(&deny);
        if (draw_below(4) == 0)
            strings_add(draw_below(3) ? &deny : &allow, "0.0.0.0/0");
        struct egress egress = {draw_below(4) > 0, allow, deny};
        AUTO_JSON json_t *json =
            json_pack("{s{ss s[] s[]}}", "egress", "default_action", "allow", "allow", "deny");
        struct error err;
        assert_int_equal(egress_apply(&egress, json, &err), 0);
        struct fields fields = fields_open(json, NETWORK_POLICY_FIELDS, &err);
        AUTO_PB Berth__NetworkPolicy *policy = field_network_policy(&fields);
        assert_non_null(policy);
        for (int last = 0; last < 256; last++) {
            struct host host = host_from_address(address_from_v4((uint8_t[]){203, 0, 113, last}));
            struct rulebook book = {policy, &(Berth__OperatorPolicy)BERTH__OPERATOR_POLICY__INIT};
            assert_int_equal(rules_decide(book, (struct question){&host, 22, WAY_TCP}).allowed,
                             lists(&allow, host.address) || (egress.internet && !lists(&deny, host.address)));
        }
    }
}

static void write_part(struct evbuffer *body, struct evbuffer *expected) {
    static const char *const NEAR_MISSES[] = {"\r\n", "--", "\r\n--edg", "--edge", "\r", "x"};
    static const char *const NAMES[][2] = {{"filename=\"a %22b%22;%41\"", "a \"b\";%41"},
                                           {"FILENAME=plain", "plain"},
                                           {"name=\"; filename=no\"; filename=\"q\\\"\"", "q\""},
                                           {"name=\"file\"", ""},
                                           {"name=field", "(none)"}};
    size_t name = draw_below(COUNT(NAMES));
    (void)evbuffer_add_printf(
        body, "--edge\r\ncontent-disposition: form-data; %s\r\nA: b; filename=c\r\n\r\n", NAMES[name][0]);
    (void)evbuffer_add_printf(expected, "<%s>", NAMES[name][1]);
    for (size_t count = draw_below(20); count > 0; count--) {
        const char *piece = NEAR_MISSES[draw_below(COUNT(NEAR_MISSES))];
        (void)evbuffer_add_printf(body, "%s.", piece);
        (void)evbuffer_add_printf(expected, "%s.", piece);
    }
    (void)evbuffer_add_printf(body, "\r\n");
}

static void parts_come_out_whole_however_the_body_is_split(void **state) {
    for (int round = 0; round < 2000; round++) {
        AUTO_BUFFER struct evbuffer *body = checked(evbuffer_new());
        AUTO_BUFFER struct evbuffer *expected = checked(evbuffer_new());
        AUTO_BUFFER struct evbuffer *in = checked(evbuffer_new());
        AUTO_BUFFER struct evbuffer *seen = checked(evbuffer_new());
        for (size_t count = draw_below(4); count > 0; count--)
            write_part(body, expected);
        (void)evbuffer_add_printf(body, "--edge--\r\nepilogue");
        AUTO(multipart_done) struct multipart parser = {0};
        struct error err;
        assert_int_equal(multipart_start(&parser, "multipart/form-data; charset=x; Boundary=\"edge\"", &err),
                         0);
        for (int event; (event = multipart_read(&parser, in, seen, &err)) != MULTIPART_OVER;) {
            assert_true(event >= 0);
            if (event == MULTIPART_BEGAN)
                (void)evbuffer_add_printf(seen, "<%s>", parser.filename ?: "(none)");
            if (event == MULTIPART_WAITS)
                assert_true(evbuffer_remove_buffer(body, in, 1 + draw_below(40)) > 0);
        }
        (void)evbuffer_add(seen, "", 1);
        (void)evbuffer_add(expected, "", 1);
        assert_string_equal((char *)evbuffer_pullup(seen, -1), (char *)evbuffer_pullup(expected, -1));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_policy_decides_as_the_lists_do),
                                       cmocka_unit_test(parts_come_out_whole_however_the_body_is_split)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
