/* Two ends of a stream, joined by links that the test controls. */
#include "test.h"

#include "guest.pb-c.h"
#include "stream/stream.h"

enum {
    IN_FLIGHT_MAX = 4096
};

static struct end {
    struct stream_table table;
    struct stream *stream;
    /* Packets on their way to this end. */
    Berth__Packet *inbound[IN_FLIGHT_MAX];
    size_t first, count;
    uint64_t sent, to_send, received;
    size_t received_bytes;
    int closed, accepted;
    struct error why;
} ends[2];
static struct end *const caller = &ends[0], *const callee = &ends[1];
static size_t loss_percent;
static uint64_t stream_id;

static bool carry(struct end *to, const Berth__Packet *packet) {
    if (to->count == IN_FLIGHT_MAX || draw_below(400) < loss_percent)
        return false;
    if (draw_below(100) >= loss_percent)
        to->inbound[(to->first + to->count++) % IN_FLIGHT_MAX] = pb_copy(&packet->base);
    return true;
}

static bool to_caller(void *link, const Berth__Packet *packet) {
    return carry(caller, packet);
}

static bool to_callee(void *link, const Berth__Packet *packet) {
    stream_id = packet->stream_id;
    return carry(callee, packet);
}

static bool deliver(struct end *end) {
    if (end->count == 0)
        return false;
    AUTO_PB Berth__Packet *packet = end->inbound[end->first];
    end->first = (end->first + 1) % IN_FLIGHT_MAX;
    end->count--;
    stream_table_receive(&end->table, packet);
    return true;
}

static void deliver_all(void) {
    while (deliver(caller) || deliver(callee))
        continue;
}

static void on_writable(void *arg) {
    static uint8_t filler[STREAM_CHUNK];
    for (struct end *end = arg; end->sent < end->to_send && stream_writable(end->stream);) {
        Berth__Guest__Output message = BERTH__GUEST__OUTPUT__INIT;
        message.end_offset = ++end->sent;
        message.data = pb_bytes(filler, draw_below(draw_below(2) ? 20 : sizeof filler));
        stream_send(end->stream, &message.base);
    }
}

static void on_message(void *arg, const void *data, size_t size) {
    struct end *end = arg;
    AUTO_PB Berth__Guest__Output *message = pb_unpack(&berth__guest__output__descriptor, data, size);
    assert_int_equal(message->end_offset, ++end->received);
    end->received_bytes += size;
    on_writable(end);
}

static void on_closed(void *arg, const struct error *err) {
    struct end *end = arg;
    end->stream = NULL;
    end->closed++;
    end->why = err ? *err : (struct error){0};
}

static const struct stream_handler HANDLER = {on_message, on_writable, on_closed};

static void on_accept(struct stream *stream) {
    callee->accepted++;
    stream_set_handler(callee->stream = stream, &HANDLER, callee);
}

static void begin(uint64_t caller_sends, uint64_t callee_sends, size_t loss) {
    loss_percent = loss;
    *caller = (struct end){.table.transmit = to_callee, .to_send = caller_sends};
    *callee = (struct end){.table = {to_caller, on_accept, 1}, .to_send = callee_sends};
    caller->stream = stream_open(&caller->table, NULL, &HANDLER, caller);
    on_writable(caller);
}

static int finish(void **state) {
    stream_close(TAKE(caller->stream));
    deliver_all();
    /* The caller's own close may have been lost. */
    Berth__Packet packet = stream_close_packet(stream_id, NULL);
    stream_table_receive(&callee->table, &packet);
    return 0;
}

static void each_message_arrives_once_and_in_order_whatever_is_lost(void **state) {
    for (int round = 0; round < 150; round++) {
        begin(1 + draw_below(80), draw_below(80), draw_below(30));
        for (int step = 0; caller->received < callee->to_send || callee->received < caller->to_send; step++) {
            assert_true(step < 1000000 && !caller->closed && !callee->closed);
            struct end *end = &ends[draw_below(2)];
            size_t choice = draw_below(100);
            if (choice < 3 && end->stream)
                stream_hold(end->stream, choice == 0);
            else if (choice == 3)
                stream_table_resync(&end->table);
            else if (choice == 4)
                stream_table_flush(&end->table);
            else if (!deliver(end) && !caller->count && !callee->count)
                stream_table_tick(&end->table);
        }
        assert_int_equal(callee->accepted, 1);
        finish(NULL);
    }
}

static void a_held_stream_takes_one_window_and_then_waits_for_ever(void **state) {
    begin(1, 1000, 0);
    stream_hold(caller->stream, true);
    for (int tick = 0; tick < 3 * STREAM_CALLEE_TIMEOUT_TICKS; tick++) {
        deliver_all();
        stream_table_tick(&caller->table);
        stream_table_tick(&callee->table);
    }
    assert_in_range(caller->received_bytes, STREAM_WINDOW, STREAM_WINDOW + STREAM_CHUNK + 32);
    stream_hold(caller->stream, false);
    deliver_all();
    assert_int_equal(caller->received, 1000);
}

static void a_finished_callee_still_delivers_and_never_starts_again(void **state) {
    begin(1, 3, 0);
    AUTO_PB Berth__Packet *opening = pb_copy(&callee->inbound[0]->base);
    loss_percent = 100;
    (void)deliver(callee);
    stream_finish(TAKE(callee->stream));
    loss_percent = 0;
    stream_table_receive(&callee->table, opening);
    stream_table_tick(&caller->table);
    deliver_all();
    assert_int_equal(caller->received, callee->sent);
    assert_true(callee->sent > 0);
    assert_int_equal(callee->received, 1);
    assert_int_equal(callee->accepted, 1);
}

static void silence_ends_the_caller_before_the_callee(void **state) {
    begin(1, 1, 0);
    deliver_all();
    loss_percent = 100;
    while (!caller->closed) {
        stream_table_tick(&caller->table);
        stream_table_tick(&callee->table);
    }
    assert_mentions(caller->why.message, "stopped answering");
    assert_true(!callee->closed && stream_quiet(callee->stream));
}

static void a_peer_cannot_make_either_queue_grow(void **state) {
    begin(100000, 0, 0);
    Berth__Packet lie = BERTH__PACKET__INIT;
    lie.stream_id = callee->inbound[0]->stream_id;
    lie.limit = UINT64_MAX;
    /* The first one is good for a full window. */
    stream_table_receive(&caller->table, &lie);
    uint64_t sent = caller->sent;
    assert_in_range(sent, 1, 100);
    stream_table_receive(&caller->table, &lie);
    assert_int_equal(caller->sent, sent);

    stream_hold(caller->stream, true);
    static uint8_t data[STREAM_CHUNK];
    Berth__Guest__Output message = BERTH__GUEST__OUTPUT__INIT;
    message.data = pb_bytes(data, sizeof data);
    while (!caller->closed && ++message.end_offset < 100) {
        AUTO_BYTES struct bytes packed = pb_pack(&message.base);
        lie.payload = pb_bytes(packed.data, packed.size);
        stream_table_receive(&caller->table, &lie);
        lie.offset += packed.size;
    }
    assert_mentions(caller->why.message, "broke the protocol");
    assert_in_range(caller->received_bytes, 1, STREAM_WINDOW + STREAM_CHUNK + 32);
}

static void a_peer_cannot_draw_endless_traffic(void **state) {
    begin(100000, 0, 0);
    size_t window = callee->count;
    Berth__Packet demand = BERTH__PACKET__INIT;
    demand.stream_id = callee->inbound[0]->stream_id;
    demand.resend = demand.probe = true;
    for (int i = 0; i < 1000; i++)
        stream_table_receive(&caller->table, &demand);
    assert_in_range(callee->count, 2 * window, 5 * window);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_message_arrives_once_and_in_order_whatever_is_lost),
        cmocka_unit_test_teardown(a_held_stream_takes_one_window_and_then_waits_for_ever, finish),
        cmocka_unit_test_teardown(a_finished_callee_still_delivers_and_never_starts_again, finish),
        cmocka_unit_test_teardown(silence_ends_the_caller_before_the_callee, finish),
        cmocka_unit_test_teardown(a_peer_cannot_make_either_queue_grow, finish),
        cmocka_unit_test_teardown(a_peer_cannot_draw_endless_traffic, finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
