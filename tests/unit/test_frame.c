#include "test.h"

#include "channel/frame.h"

enum {
    OLD_NONCE = 1,
    NEW_NONCE = 2
};

static void write_data(struct evbuffer *out, uint64_t nonce, const void *data, size_t size) {
    Berth__Packet packet = BERTH__PACKET__INIT;
    packet.payload = pb_bytes(data, size);
    assert_true(frame_write_packet(out, nonce, &packet));
}

/* An earlier connection's frame, cut anywhere. Its payload looks like a frame itself. */
static void write_broken_past(struct evbuffer *out) {
    AUTO_BUFFER struct evbuffer *inner = evbuffer_new();
    AUTO_BUFFER struct evbuffer *whole = evbuffer_new();
    static uint8_t filler[3000];
    write_data(inner, OLD_NONCE, "inner", 5);
    (void)evbuffer_add(inner, filler, draw_below(sizeof filler));
    write_data(whole, OLD_NONCE, evbuffer_pullup(inner, -1), evbuffer_get_length(inner));
    if (draw_below(2))
        (void)evbuffer_drain(whole, draw_below(30));
    (void)evbuffer_remove_buffer(whole, out, draw_below(draw_below(2) ? 40 : evbuffer_get_length(whole)));
}

static void frames_survive_any_split(void **state) {
    for (int round = 0; round < 300; round++) {
        static uint8_t data[5][2000];
        size_t sizes[COUNT(data)], seen = 0;
        AUTO_BUFFER struct evbuffer *wire = evbuffer_new();
        AUTO_BUFFER struct evbuffer *in = evbuffer_new();
        for (size_t i = 0; i < COUNT(data); i++) {
            draw_bytes(data[i], sizes[i] = 1 + draw_below(sizeof data[i]));
            write_data(wire, i, data[i], sizes[i]);
        }
        while (evbuffer_remove_buffer(wire, in, 1 + draw_below(300)) > 0) {
            uint64_t nonce;
            for (Berth__Guest__Frame *frame; frame_read(in, &nonce, &frame) == FRAME_READ;
                 pb_free(frame), seen++) {
                assert_int_equal(nonce, seen);
                assert_int_equal(frame->packet->payload.len, sizes[seen]);
                assert_memory_equal(frame->packet->payload.data, data[seen], sizes[seen]);
            }
        }
        assert_int_equal(seen, COUNT(data));
    }
}

static void no_changed_bit_goes_unnoticed(void **state) {
    uint8_t data[61], raw[128];
    draw_bytes(data, sizeof data);
    AUTO_BUFFER struct evbuffer *wire = evbuffer_new();
    write_data(wire, NEW_NONCE, data, sizeof data);
    int size = evbuffer_remove(wire, raw, sizeof raw);
    for (int bit = 0; bit < size * 8; bit++) {
        AUTO_BUFFER struct evbuffer *in = evbuffer_new();
        raw[bit / 8] ^= 1 << bit % 8;
        (void)evbuffer_add(in, raw, size);
        raw[bit / 8] ^= 1 << bit % 8;
        assert_int_not_equal(frame_read(in, &(uint64_t){0}, &(Berth__Guest__Frame *){NULL}), FRAME_READ);
    }
}

static void the_guest_hears_hello_after_a_break_at_any_byte(void **state) {
    for (int round = 0; round < 500; round++) {
        AUTO_BUFFER struct evbuffer *in = evbuffer_new();
        write_broken_past(in);
        frame_write_hello(in, NEW_NONCE);
        frame_write_padding(in);
        frame_write_hello(in, NEW_NONCE);
        write_data(in, NEW_NONCE, "after", 5);
        int hellos = 0, packets = 0;
        for (enum frame_result result = FRAME_READ; result != FRAME_INCOMPLETE;) {
            uint64_t nonce;
            AUTO_PB Berth__Guest__Frame *frame = NULL;
            if ((result = frame_read(in, &nonce, &frame)) == FRAME_READ && nonce == NEW_NONCE)
                *(frame->kind_case == BERTH__GUEST__FRAME__KIND_HELLO ? &hellos : &packets) += 1;
        }
        assert_in_range(hellos, 1, 2);
        assert_int_equal(packets, 1);
    }
}

static void the_host_skips_to_its_own_nonce(void **state) {
    for (int round = 0; round < 2000; round++) {
        AUTO_BUFFER struct evbuffer *wire = evbuffer_new();
        AUTO_BUFFER struct evbuffer *in = evbuffer_new();
        write_broken_past(wire);
        frame_write_hello(wire, NEW_NONCE);
        while (!frame_seek(in, NEW_NONCE)) {
            assert_in_range(evbuffer_get_length(in), 0, FRAME_HEADER_SIZE);
            assert_true(evbuffer_remove_buffer(wire, in, 1 + draw_below(50)) > 0);
        }
        (void)evbuffer_add_buffer(in, wire);
        AUTO_PB Berth__Guest__Frame *frame = NULL;
        assert_int_equal(frame_read(in, &(uint64_t){0}, &frame), FRAME_READ);
        assert_int_equal(frame->kind_case, BERTH__GUEST__FRAME__KIND_HELLO);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_survive_any_split),
        cmocka_unit_test(no_changed_bit_goes_unnoticed),
        cmocka_unit_test(the_guest_hears_hello_after_a_break_at_any_byte),
        cmocka_unit_test(the_host_skips_to_its_own_nonce),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
