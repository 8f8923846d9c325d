/* How a command's two streams share one limit. */
#include "test.h"

#include "model/output.h"

enum {
    SIZE_LIMIT = 400
};

static void each_keeps_its_beginning_and_its_share_in_any_order(void **state) {
    for (int round = 0; round < 20000; round++) {
        uint8_t data[2][SIZE_LIMIT];
        draw_bytes(data, sizeof data);
        size_t total[2] = {draw_below(SIZE_LIMIT), draw_below(SIZE_LIMIT)}, sent[2] = {0};
        AUTO(output_done) struct output output = {.limit = draw_below(2 * SIZE_LIMIT)};
        while (sent[0] < total[0] || sent[1] < total[1]) {
            size_t side = draw_below(2), size = draw_below(total[side] - sent[side] + 1);
            output_add(&output, side, data[side] + sent[side], size);
            sent[side] += size;
            assert_int_equal(output_size(&output), MIN(sent[0] + sent[1], output.limit));
        }
        for (size_t side = 0; side < 2; side++) {
            const struct output_stream *stream = side ? &output.err : &output.out;
            size_t share = (output.limit + side) / 2, spare = output.limit - MIN(total[!side], output.limit);
            assert_int_equal(stream->kept.size, MIN(total[side], MAX(share, spare)));
            assert_int_equal(output_omitted(stream), total[side] - stream->kept.size);
            assert_true(!stream->kept.size || memcmp(stream->kept.data, data[side], stream->kept.size) == 0);
        }
        assert_int_equal(output_truncated(&output), total[0] + total[1] > output.limit);
    }
}

static void the_guest_s_count_adds_what_it_lost_and_hides_nothing(void **state) {
    AUTO(output_done) struct output output = {.limit = 4};
    output_add(&output, false, "abcdef", 6);
    Berth__Guest__Process ended = BERTH__GUEST__PROCESS__INIT;
    output_finish(&output, &ended);
    assert_int_equal(output_omitted(&output.out), 2);
    ended.stdout_bytes = 100;
    ended.stderr_bytes = UINT64_MAX;
    output_finish(&output, &ended);
    assert_int_equal(output_omitted(&output.out), 96);
    assert_int_equal(output_omitted(&output.err), INT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_keeps_its_beginning_and_its_share_in_any_order),
        cmocka_unit_test(the_guest_s_count_adds_what_it_lost_and_hides_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
