/* Many streams into one guest, which has a budget for them all. No link loses anything here. */
#include "test.h"

#include "stream/stream.h"

enum {
    STREAMS = 200,
    BUDGET = 4 << 20,
    IN_FLIGHT_MAX = 16384,
    CALLER = 0,
    GUEST = 1
};

static struct side {
    struct stream_table table;
    Berth__Packet *inbound[IN_FLIGHT_MAX];
    size_t first, count, opened;
    struct end {
        struct stream *stream;
        size_t to_send, sent, received, backlog;
        bool reads;
    } ends[STREAMS];
} sides[2];

static bool carry(struct side *to, const Berth__Packet *packet) {
    assert_true(to->count < IN_FLIGHT_MAX);
    to->inbound[(to->first + to->count++) % IN_FLIGHT_MAX] = pb_copy(&packet->base);
    return true;
}

static bool to_caller(void *link, const Berth__Packet *packet) {
    return carry(&sides[CALLER], packet);
}

static bool to_guest(void *link, const Berth__Packet *packet) {
    return carry(&sides[GUEST], packet);
}

static bool deliver(struct side *side) {
    if (side->count == 0)
        return false;
    AUTO_PB Berth__Packet *packet = side->inbound[side->first];
    side->first = (side->first + 1) % IN_FLIGHT_MAX;
    side->count--;
    stream_table_receive(&side->table, packet);
    return true;
}

static void deliver_all(void) {
    while (sides[CALLER].count || sides[GUEST].count)
        (void)deliver(&sides[draw_below(2)]);
}

static void on_writable(void *arg) {
    static const uint8_t FILLER[STREAM_CHUNK];
    for (struct end *end = arg; end->sent < end->to_send && stream_writable(end->stream);) {
        size_t size = MIN(end->to_send - end->sent, stream_chunk(end->stream));
        end->sent += size;
        stream_send_packed(end->stream, FILLER, size);
    }
}

static void on_message(void *arg, const void *data, size_t size) {
    struct end *end = arg;
    end->received += size;
    end->backlog += end->reads ? 0 : size;
    stream_hold(end->stream, end->backlog >= stream_backlog_max(end->stream));
    on_writable(end);
}

static const struct stream_handler HANDLER = {.message = on_message, .writable = on_writable};

static void on_accept(struct stream *stream) {
    struct end *end = &sides[GUEST].ends[sides[GUEST].opened++];
    stream_set_handler(end->stream = stream, &HANDLER, end);
}

/* The guest's end of a new stream, over which each side has that much to send. */
static struct end *open_stream(size_t up, size_t down, bool is_read) {
    size_t at = sides[CALLER].opened++;
    struct end *caller = &sides[CALLER].ends[at], *guest = &sides[GUEST].ends[at];
    *caller = (struct end){.to_send = up, .reads = is_read};
    *guest = (struct end){.to_send = down, .reads = is_read};
    caller->stream = stream_open(&sides[CALLER].table, NULL, &HANDLER, caller);
    on_writable(caller);
    return guest;
}

static int begin(void **state) {
    sides[CALLER] = (struct side){.table.transmit = to_guest};
    sides[GUEST] = (struct side){.table = {to_caller, on_accept, STREAMS, BUDGET}};
    return 0;
}

static int finish(void **state) {
    for (size_t i = 0; i < sides[CALLER].opened; i++)
        stream_close(sides[CALLER].ends[i].stream);
    deliver_all();
    return sides[GUEST].table.lent_for_sending || sides[GUEST].table.lent_for_receiving ? -1 : 0;
}

/* No tick comes, so a stream that had to wait for one would not finish. */
static void assert_another_gets_through(void) {
    size_t up = 1 + draw_below(3 * MIB), down = draw_below(3 * MIB);
    const struct end *guest = open_stream(up, down, true);
    deliver_all();
    assert_int_equal(guest->received, up);
    assert_int_equal(sides[CALLER].ends[guest - sides[GUEST].ends].received, down);
}

static void what_nobody_reads_in_the_guest_stays_within_the_budget(void **state) {
    for (int i = 0; i < STREAMS - 10; i++) {
        struct end *guest = open_stream(SIZE_MAX, 0, false);
        /* It reads for a while, so that its window grows if it can. */
        guest->reads = true;
        for (size_t enough = draw_below(MIB); guest->received < enough;)
            (void)deliver(&sides[draw_below(2)]);
        guest->reads = false;
    }
    deliver_all();
    size_t total = 0;
    for (size_t i = 0; i < sides[GUEST].opened; i++)
        total += sides[GUEST].ends[i].backlog;
    assert_in_range(total, BUDGET / 2, 2 * (BUDGET + STREAMS * STREAM_WINDOW_MIN));
    for (int i = 0; i < 10; i++)
        assert_another_gets_through();
}

static void what_callers_have_not_acknowledged_stays_within_the_budget(void **state) {
    for (int i = 0; i < STREAMS - 10; i++)
        (void)open_stream(1, SIZE_MAX, false);
    while (deliver(&sides[GUEST]))
        continue;
    size_t total = 0;
    for (size_t i = 0; i < sides[GUEST].opened; i++)
        total += sides[GUEST].ends[i].sent;
    assert_in_range(total, BUDGET / 2, (BUDGET + STREAMS * STREAM_WINDOW_MIN) * 3 / 2);
    deliver_all();
    for (int i = 0; i < 10; i++)
        assert_another_gets_through();

    stream_table_tick(&sides[CALLER].table);
    deliver_all();
    stream_table_tick(&sides[GUEST].table);
    assert_int_equal(sides[GUEST].table.lent_for_sending, 0);
}

static void a_stream_that_is_alone_gets_full_windows(void **state) {
    const struct end *guest = open_stream(4 * MIB, 4 * MIB, true);
    deliver_all();
    assert_int_equal(stream_chunk(guest->stream), STREAM_CHUNK);
    assert_int_equal(stream_chunk(sides[CALLER].ends[0].stream), STREAM_CHUNK);
    assert_int_equal(stream_backlog_max(guest->stream), STREAM_WINDOW / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(what_nobody_reads_in_the_guest_stays_within_the_budget, begin,
                                        finish),
        cmocka_unit_test_setup_teardown(what_callers_have_not_acknowledged_stays_within_the_budget, begin,
                                        finish),
        cmocka_unit_test_setup_teardown(a_stream_that_is_alone_gets_full_windows, begin, finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
