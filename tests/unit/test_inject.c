/* Masking, and filling fields in. */
#include "base/clock.h"
#include "crypto/crypto.h"
#include "services/gateway/worker/fill.h"
#include "services/gateway/worker/mask.h"
#include "test.h"
#include "json/json.h"

static char *text_of(struct evbuffer *buffer) {
    return xmemdup(evbuffer_pullup(buffer, -1) ?: (uint8_t *)"", evbuffer_get_length(buffer));
}

static void draw_letters(char *out, size_t size) {
    for (size_t i = 0; i < size; i++)
        out[i] = "ab"[draw_below(2)];
    out[size] = '\0';
}

static void masking_does_not_depend_on_where_a_stream_is_cut(void **state) {
    for (int round = 0; round < 50000; round++) {
        char secret[8], text[64];
        draw_letters(secret, 1 + draw_below(sizeof secret - 1));
        draw_letters(text, draw_below(sizeof text));
        struct mask mask = {{TEXT_BYTES(secret)}, 1};
        AUTO_BUFFER struct evbuffer *out = evbuffer_new();
        for (size_t at = 0, size; at < strlen(text); at += size) {
            size = 1 + draw_below(strlen(text) - at);
            size = draw() & 1 ? 1 : size;
            mask_feed(&mask, text + at, size, out);
            /* Whatever the text is. */
            assert_int_equal(at + size - evbuffer_get_length(out), MIN(at + size, strlen(secret) - 1));
        }
        mask_flush(&mask, out);
        AUTO_FREE char *masked = text_of(out);
        assert_int_equal(strlen(masked), strlen(text));
        assert_null(strstr(masked, secret));
        mask_apply(&mask, (uint8_t *)text, strlen(text));
        assert_string_equal(masked, text);
    }
}

static void the_end_of_a_line_or_a_message_is_not_held_back(void **state) {
    static const struct {
        enum framing framing;
        const char *start;
        size_t size;
    } CASES[] = {{FRAMING_NONE, "\n", 1},
                 {FRAMING_WEBSOCKET, "\x81\x09", 2},
                 {FRAMING_WEBSOCKET, "\x81\x7e\0\x09", 4},
                 {FRAMING_WEBSOCKET, "\x81\x7f\0\0\0\0\0\0\0\x09", 10},
                 {FRAMING_GRPC, "\0\0\0\0\x09", 5}};
    for (size_t i = 0; i < COUNT(CASES); i++) {
        struct mask mask = {{TEXT_BYTES("secret")}, 1, CASES[i].framing};
        for (int round = 0; round < 100; round++) {
            char message[32] = {0};
            size_t size = stpcpy(mempcpy(message, CASES[i].start, CASES[i].size),
                                 mask.framing ? "secret se" : "secret s\n") -
                          message;
            size_t cut = draw_below(size);
            AUTO_BUFFER struct evbuffer *out = evbuffer_new();
            mask_feed(&mask, message, cut, out);
            mask_feed(&mask, message + cut, size - cut, out);
            assert_int_equal(evbuffer_get_length(out), size);
            assert_memory_equal(evbuffer_pullup(out, -1) + CASES[i].size, "****** s", 8);
        }
    }
}

static void add_frame(struct evbuffer *stream, uint8_t first, const char *payload, size_t size) {
    uint8_t header[] = {first, MIN(size, 126), size >> 8, size};
    assert_int_equal(evbuffer_add(stream, header, size < 126 ? 2 : 4), 0);
    assert_int_equal(evbuffer_add(stream, payload, size), 0);
}

/* Adds its payload to `text`, and returns its first byte. */
static uint8_t take_frame(struct evbuffer *stream, struct evbuffer *text) {
    uint8_t header[4];
    assert_int_equal(evbuffer_remove(stream, header, 2), 2);
    size_t size = header[1];
    if (size == 126) {
        assert_int_equal(evbuffer_remove(stream, header + 2, 2), 2);
        size = header[2] << 8 | header[3];
        assert_true(size >= 126);
    }
    assert_int_equal(evbuffer_remove_buffer(stream, text, size), size);
    return header[0];
}

static void feed_in_pieces(struct mask *mask, struct evbuffer *in, struct evbuffer *out) {
    for (size_t left; (left = evbuffer_get_length(in));) {
        size_t size = draw() & 1 ? 1 : 1 + draw_below(left);
        mask_feed(mask, evbuffer_pullup(in, -1), size, out);
        assert_int_equal(evbuffer_drain(in, size), 0);
    }
}

static void a_websocket_message_is_masked_however_it_is_fragmented(void **state) {
    enum {
        TEXT = 0x01,
        FINAL = 0x80,
        PING = 0x89
    };
    for (int round = 0; round < 5000; round++) {
        char secret[8], text[400];
        draw_letters(secret, 1 + draw_below(sizeof secret - 1));
        draw_letters(text, draw_below(sizeof text));
        struct mask mask = {{TEXT_BYTES(secret)}, 1, FRAMING_WEBSOCKET};
        AUTO_BUFFER struct evbuffer *in = evbuffer_new();
        AUTO_BUFFER struct evbuffer *out = evbuffer_new();
        AUTO_BUFFER struct evbuffer *message = evbuffer_new();
        size_t at = 0;
        for (uint8_t first = TEXT;; first = 0) {
            size_t left = strlen(text) - at, size = draw_below(1 + (draw() & 3 ? MIN(left, 9) : left));
            first |= size == left && draw() & 1 ? FINAL : 0;
            add_frame(in, first, text + at, size);
            at += size;
            bool pings = draw_below(4) == 0;
            if (pings)
                add_frame(in, PING, secret, strlen(secret));
            feed_in_pieces(&mask, in, out);
            assert_int_equal(take_frame(out, message), first);
            AUTO_BUFFER struct evbuffer *ping = evbuffer_new();
            if (pings) {
                assert_int_equal(take_frame(out, ping), PING);
                assert_int_equal(evbuffer_get_length(ping), strlen(secret));
                assert_memory_equal(evbuffer_pullup(ping, -1), "*******", strlen(secret));
            }
            assert_int_equal(evbuffer_get_length(out), 0);
            if (first & FINAL)
                break;
        }
        assert_false(mask_is_holding(&mask));
        AUTO_FREE char *masked = text_of(message);
        mask_apply(&mask, (uint8_t *)text, strlen(text));
        assert_string_equal(masked, text);
    }
}

static void text_in_the_place_of_frames_is_still_masked(void **state) {
    struct mask mask = {{TEXT_BYTES("secret")}, 1, FRAMING_WEBSOCKET};
    AUTO_BUFFER struct evbuffer *out = evbuffer_new();
    mask_feed(&mask, "\x81\x01-secret\n", 10, out);
    AUTO_FREE char *masked = text_of(out);
    assert_string_equal(masked, "\x81\x01-******\n");
}

static void only_the_named_field_changes(void **state) {
    static const struct {
        fill_fn *fill;
        const char *text, *filled;
    } CASES[] = {
        {fill_pairs, "a+b=1", "a+b=V"},
        {fill_pairs, "x=1&%61%20b&&a+b=2=3&", "x=1&%61%20b=V&&a+b=V&"},
        {fill_pairs, "a+bc=1&a=2&x=a+b&a%2"},
        {fill_pairs, ""},
        {fill_json, "{\"a b\":1}", "{\"a b\":\"V\"}"},
        {fill_json,
         " { \"n\": 123456789012345678901234567890 ,\n\"\\u0061 b\" : [1, \"}\"] , \"a b\": true }",
         " { \"n\": 123456789012345678901234567890 ,\n\"\\u0061 b\" : \"V\" , \"a b\": \"V\" }"},
        {fill_json, "{\"x\": {\"a b\": 1}, \"y\": \"a b\", \"a b\\u0000\": 2}"},
        {fill_json, "[{\"a b\": 1}]"},
        {fill_json, "{\"a b\": "},
        {fill_json, "{}"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        AUTO_BUFFER struct evbuffer *out = evbuffer_new();
        assert_int_equal(CASES[i].fill(TEXT_BYTES(CASES[i].text), "a b", "V", out) > 0,
                         CASES[i].filled != NULL);
        AUTO_FREE char *filled = text_of(out);
        assert_string_equal(filled, CASES[i].filled ?: CASES[i].text);
    }
}

/* Each would put the end of the array a byte earlier, until a member inside it looked like the object's own.
 */
static void a_nul_does_not_bring_a_value_into_another_field(void **state) {
    char text[] = "{\"x\":[1\0,1\0,1\0,1\0,1\0,1\0,1\0,1\0,{\"y\":0,\"a\":2}]}";
    struct bytes bytes = {(uint8_t *)text, sizeof text - 1};
    AUTO_BUFFER struct evbuffer *out = evbuffer_new();
    assert_int_equal(fill_json(bytes, "a", "V", out), 0);
    assert_memory_equal(evbuffer_pullup(out, -1), text, bytes.size);

    AUTO_JSON json_t *object = NULL;
    struct error err;
    assert_int_equal(json_read_object(bytes, &object, &err), -EINVAL);
    assert_non_null(strstr(err.message, "NUL"));
}

static void a_time_reads_back_as_it_was_written(void **state) {
    int64_t read;
    for (int round = 0; round < 10000; round++) {
        int64_t time = 1 + (int64_t)draw_below(INT64_C(253402300799999999));
        assert_true(clock_parse(clock_format(time).text, &read));
        assert_int_equal(read, time);
    }
    assert_true(clock_parse("1970-01-01t00:00:01-01:30", &read));
    assert_int_equal(read, INT64_C(5401000000));
    static const char *const BAD[] = {"", "2030-01-01", "2030-01-01T00:00:00", "2030-02-30T00:00:00Z",
                                      "2030-01-01T00:00:00Zx"};
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_false(clock_parse(BAD[i], &read));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masking_does_not_depend_on_where_a_stream_is_cut),
        cmocka_unit_test(the_end_of_a_line_or_a_message_is_not_held_back),
        cmocka_unit_test(a_websocket_message_is_masked_however_it_is_fragmented),
        cmocka_unit_test(text_in_the_place_of_frames_is_still_masked),
        cmocka_unit_test(only_the_named_field_changes),
        cmocka_unit_test(a_nul_does_not_bring_a_value_into_another_field),
        cmocka_unit_test(a_time_reads_back_as_it_was_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
