/* Decompressing a body. */
#include <brotli/encode.h>
#include <zstd.h>

#define ZLIB_CONST
#include <zlib.h>

#include "services/gateway/worker/decoder.h"
#include "test.h"

static const struct format {
    const char *coding;
    /* zlib's; 0 for the other two. */
    int window_bits;
} FORMATS[] = {{"gzip", 31}, {"X-Gzip", 31}, {"deflate", 15}, {"deflate", -15}, {"br"}, {"zstd"}};

static void add_packed(struct format format, const uint8_t *data, size_t size, struct evbuffer *out) {
    size_t room = size + KIB;
    AUTO_FREE uint8_t *packed = xcalloc(room, 1);
    if (format.window_bits) {
        z_stream stream = {.next_in = data, .avail_in = size, .next_out = packed, .avail_out = room};
        assert_int_equal(deflateInit2(&stream, 1, Z_DEFLATED, format.window_bits, 8, Z_DEFAULT_STRATEGY),
                         Z_OK);
        assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
        room = stream.total_out;
        (void)deflateEnd(&stream);
    } else if (streq(format.coding, "br")) {
        assert_true(BrotliEncoderCompress(2, 18, BROTLI_MODE_GENERIC, size, data, &room, packed));
    } else {
        room = ZSTD_compress(packed, room, data, size, 1);
    }
    (void)evbuffer_add(out, packed, room);
}

/* Feeds and reads in pieces of random sizes. Returns whether the body was whole. */
static bool unpack(const char *coding, const uint8_t *data, size_t size, struct evbuffer *out) {
    struct decoder *decoder = decoder_new(coding);
    ssize_t got = 0;
    for (size_t at = 0, piece; at < size && got == 0; at += piece) {
        piece = draw() & 1 ? 1 : 1 + draw_below(size - at);
        decoder_feed(decoder, data + at, piece);
        uint8_t room[512];
        while ((got = decoder_read(decoder, room, 1 + draw_below(sizeof room))) > 0)
            (void)evbuffer_add(out, room, got);
        assert_int_equal(decoder_is_drained(decoder), got == 0);
    }
    bool is_whole = got == 0 && decoder_is_whole(decoder);
    decoder_free(decoder);
    return is_whole;
}

static void a_body_comes_back_however_it_is_cut_and_only_all_of_it_is_whole(void **state) {
    for (int round = 0; round < 1500; round++) {
        struct format format = FORMATS[round % COUNT(FORMATS)];
        uint8_t text[4000];
        size_t size = draw_below(sizeof text);
        for (size_t i = 0; i < size; i++)
            text[i] = 'a' + draw_below(3);
        AUTO_BUFFER struct evbuffer *packed = evbuffer_new();
        AUTO_BUFFER struct evbuffer *out = evbuffer_new();
        add_packed(format, text, size, packed);
        size_t length = evbuffer_get_length(packed);
        (void)evbuffer_add(packed, "junk", 4);
        uint8_t *data = evbuffer_pullup(packed, -1);
        assert_true(unpack(format.coding, data, length, out));
        assert_int_equal(evbuffer_get_length(out), size);
        assert_true(size == 0 || memcmp(evbuffer_pullup(out, -1), text, size) == 0);
        assert_false(length > 1 && unpack(format.coding, data, 1 + draw_below(length - 1), out));
        assert_false(unpack(format.coding, data, length + 4, out));
        /* Not every format can tell, but none may crash or loop. */
        data[draw_below(length)] ^= 1 << draw_below(8);
        (void)unpack(format.coding, data, length, out);
    }
}

static void gzip_members_and_zstd_frames_follow_each_other(void **state) {
    const struct format formats[] = {{"gzip", 31}, {"zstd"}};
    for (size_t i = 0; i < COUNT(formats); i++) {
        AUTO_BUFFER struct evbuffer *packed = evbuffer_new();
        AUTO_BUFFER struct evbuffer *out = evbuffer_new();
        add_packed(formats[i], (const uint8_t *)"one ", 4, packed);
        add_packed(formats[i], (const uint8_t *)"two", 4, packed);
        assert_true(unpack(formats[i].coding, evbuffer_pullup(packed, -1), evbuffer_get_length(packed), out));
        assert_string_equal((char *)evbuffer_pullup(out, -1), "one two");
    }
}

static void a_huge_window_and_an_unknown_coding_are_refused(void **state) {
    /* An empty frame, whose sixth byte asks for a window of 8 MiB, and then of 32 MiB. */
    uint8_t frame[] = {0x28, 0xb5, 0x2f, 0xfd, 0, 13 << 3, 1, 0, 0};
    AUTO_BUFFER struct evbuffer *out = evbuffer_new();
    assert_true(unpack("zstd", frame, sizeof frame, out));
    frame[5] = 15 << 3;
    assert_false(unpack("zstd", frame, sizeof frame, out));
    assert_null(decoder_new("compress"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_body_comes_back_however_it_is_cut_and_only_all_of_it_is_whole),
        cmocka_unit_test(gzip_members_and_zstd_frames_follow_each_other),
        cmocka_unit_test(a_huge_window_and_an_unknown_coding_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
