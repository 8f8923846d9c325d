#include "test.h"

#include "host/vmm.h"
#include "model/platform.h"

static struct platform draw_platform(void) {
    struct platform platform = {draw_below(8) ? "qemu" : "firecracker",
                                draw_below(8) == 0,
                                draw_below(8) == 0,
                                9 + draw_below(2),
                                9 + draw_below(3),
                                draw_below(8),
                                draw_below(8) ? 0xa00f11 : 0xa00f1,
                                6,
                                draw_below(4) ? 12 : 1};
    platform.features[draw_below(2) * 15] = draw_below(4);
    return platform;
}

static void a_snapshot_loads_on_the_same_machine_or_a_better_one(void **unused) {
    int loaded = 0;
    for (int round = 0; round < 50000; round++) {
        struct platform node = draw_platform(), snapshot = draw_platform();
        bool expected = streq(node.vmm, snapshot.vmm) && node.layout == snapshot.layout &&
                        node.format == snapshot.format && node.kvm == snapshot.kvm &&
                        node.cpu == snapshot.cpu && node.linux_minor >= snapshot.linux_minor &&
                        node.major * 100 + node.minor >= snapshot.major * 100 + snapshot.minor &&
                        !(snapshot.features[0] & ~node.features[0]) &&
                        !(snapshot.features[15] & ~node.features[15]);
        struct platform_text has = platform_describe(&node), needs = platform_describe(&snapshot);
        assert_int_equal(platform_can_load(has.text, needs.text), expected);
        assert_true(platform_has_vmm(has.text, node.vmm));
        loaded += expected;
        needs.text[draw_below(strlen(needs.text))] = '\0';
        assert_false(platform_can_load(has.text, needs.text));
    }
    assert_true(loaded > 1000);
}

static void versions_are_read_from_what_the_programs_say(void **unused) {
    struct vmm_version version;
    assert_true(vmm_parse_version("Firecracker v1.15.1\n\n2026-01-01T10:03:46.8 exiting", &version));
    assert_memory_equal(&version, (&(struct vmm_version){1, 15, 1}), sizeof version);
    assert_true(vmm_parse_version("QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-2)", &version));
    assert_memory_equal(&version, (&(struct vmm_version){10, 0, 2}), sizeof version);
    static const char *const BAD[] = {"", "v1", "v1.", "v1.15", "v1.15.", "none\n1.2.3", "v99999999999.0.0"};
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_false(vmm_parse_version(BAD[i], &version));
    for (int round = 0; round < 20000; round++) {
        AUTO_FREE char *text = xcalloc(9, 1);
        for (size_t i = 0, length = draw_below(9); i < length; i++)
            text[i] = "01.v\n"[draw_below(5)];
        if (vmm_parse_version(text, &version))
            assert_true(strchr(text, '.') != strrchr(text, '.'));
    }
}

static void faulty_firecrackers_are_refused(void **unused) {
    static const struct {
        struct vmm_version version;
        int result;
    } CASES[] = {{{0, 25, 0}, -ENOTSUP}, {{1, 13, 9}, -ENOTSUP}, {{1, 14, 1}, -ENOTSUP},
                 {{1, 15, 0}, 0},        {{1, 15, 1}, 0},        {{1, 16, 0}, -ENOTSUP},
                 {{1, 16, 1}, -ENOTSUP}, {{1, 16, 2}, 0},        {{2, 0, 0}, 0}};
    for (size_t i = 0; i < COUNT(CASES); i++)
        assert_int_equal(vmm_check_firecracker(CASES[i].version, &(struct error){0}), CASES[i].result);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_snapshot_loads_on_the_same_machine_or_a_better_one),
        cmocka_unit_test(versions_are_read_from_what_the_programs_say),
        cmocka_unit_test(faulty_firecrackers_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
