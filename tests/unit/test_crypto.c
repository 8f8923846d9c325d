#include "test.h"

#include "crypto/crypto.h"

static void base64_round_trips_and_is_strict(void **state) {
    for (int round = 0; round < 5000; round++) {
        uint8_t data[40];
        size_t size = draw_below(sizeof data);
        draw_bytes(data, size);
        AUTO_FREE char *text = base64_encode(data, size);
        AUTO_BYTES struct bytes back = {0};
        assert_true(base64_decode(text, strlen(text), &back));
        assert_int_equal(back.size, size);
        assert_memory_equal(back.data, data, size);
    }
    static const char *const BAD[] = {
        "QQ", "Q===", "====", "Q=Q=", "QQ==QQ==", "QUJD    ", "    QUJD", "QU\nD", "QU-_"};
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_false(base64_decode(BAD[i], strlen(BAD[i]), &(struct bytes){0}));
}

static void a_box_opens_only_whole_and_for_its_key_and_context(void **state) {
    struct seal_key key = seal_key_from((uint8_t[32]){8}), other = seal_key_from((uint8_t[32]){16});
    AUTO_BYTES struct bytes box = {0};
    AUTO_BYTES struct bytes plain = {0};
    struct error err;
    assert_int_equal(seal(key.public_key, "sbx_a", (struct bytes){(uint8_t *)"secret", 6}, &box, &err), 0);
    assert_null(memmem(box.data, box.size, "secret", 6));
    assert_int_equal(unseal(&other, "sbx_a", box.data, box.size, &plain, &err), -EINVAL);
    assert_int_equal(unseal(&key, "sbx_b", box.data, box.size, &plain, &err), -EINVAL);
    for (size_t i = 0; i < box.size; i++) {
        assert_int_equal(unseal(&key, "sbx_a", box.data, i, &plain, &err), -EINVAL);
        box.data[i] ^= 0x80;
        assert_int_equal(unseal(&key, "sbx_a", box.data, box.size, &plain, &err), -EINVAL);
        box.data[i] ^= 0x80;
    }
    assert_int_equal(unseal(&key, "sbx_a", box.data, box.size, &plain, &err), 0);
    assert_string_equal((char *)plain.data, "secret");
}

/* Made from the description in crypto.h with Python's `cryptography`. Stored boxes must keep opening. */
static void a_box_of_format_1_opens(void **state) {
    static const char BOX[] = "AYOIO4h5+Ls9Ph/YfFt2Z4kLZTmzouVF8/SRnwgPUMBNN2GZ0MvYdOtVCrPn8NWfmXuZK+xkIw==";
    struct seal_key key = seal_key_from((uint8_t[32]){8});
    AUTO_BYTES struct bytes box = {0};
    AUTO_BYTES struct bytes plain = {0};
    assert_true(base64_decode(BOX, strlen(BOX), &box));
    assert_int_equal(unseal(&key, "sbx_a", box.data, box.size, &plain, &(struct error){0}), 0);
    assert_string_equal((char *)plain.data, "secret");
}

static void a_box_opens_only_whole_and_with_its_key_and_context(void **unused) {
    for (int round = 0; round < 2000; round++) {
        struct secret_key key, other;
        uint8_t plain[200], box[sizeof plain + ENCRYPTED_EXTRA], copy[sizeof box];
        size_t size = draw_below(sizeof plain);
        draw_bytes(&key, sizeof key);
        draw_bytes(&other, sizeof other);
        draw_bytes(plain, size);
        memcpy(box + ENCRYPTED_HEAD, plain, size);
        box_encrypt(&key, TEXT_BYTES("one"), box, size);
        assert_false(box_decrypt(&other, TEXT_BYTES("one"), memcpy(copy, box, sizeof box), size));
        assert_false(box_decrypt(&key, TEXT_BYTES("two"), memcpy(copy, box, sizeof box), size));
        memcpy(copy, box, sizeof box);
        copy[draw_below(size + ENCRYPTED_EXTRA)] ^= 1 << draw_below(8);
        assert_false(box_decrypt(&key, TEXT_BYTES("one"), copy, size));
        assert_true(box_decrypt(&key, TEXT_BYTES("one"), box, size));
        assert_memory_equal(box + ENCRYPTED_HEAD, plain, size);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_box_opens_only_whole_and_with_its_key_and_context),
        cmocka_unit_test(base64_round_trips_and_is_strict),
        cmocka_unit_test(a_box_opens_only_whole_and_for_its_key_and_context),
        cmocka_unit_test(a_box_of_format_1_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
