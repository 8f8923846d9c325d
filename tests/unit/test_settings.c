#include "test.h"

#include <sys/mman.h>

#include "base/fs.h"
#include "settings/settings.h"

static int load(const char *text, const struct strings *overrides, struct error *err) {
    AUTO_CLOSE int fd = memfd_create("settings", 0);
    assert_int_equal(write_all(fd, text, strlen(text)), 0);
    setting_unset("node.pool_size");
    return settings_load(PATH("/proc/self/fd/%d", fd), overrides, err);
}

#define PICK(...) (((const char *[]){__VA_ARGS__})[draw_below(COUNT(((const char *[]){__VA_ARGS__})))])

static void files_as_people_save_them(void **state) {
    for (int round = 0; round < 2000; round++) {
        const char *end = PICK("\n", "\r\n", "\r"), *quote = PICK("", "\"", "'");
        int value = (int)draw_below(1000);
        AUTO_FREE char *text = xasprintf(
            "%s%s%s%s%s%smax_sandboxes=1%s%s%s%s%s%d%s%s%s", PICK("", "\xef\xbb\xbf"),
            PICK("", "# note", "; note", "  "), end, PICK("[node]", "[Node]", "[ node ]", "  [NODE] "), end,
            PICK("", end), end, PICK("", "  ", "\t"), PICK("pool_size", "Pool_Size"), PICK("=", " = ", ": "),
            quote, value, quote, PICK("", "  ", " ; why", " # why"), PICK("", end));
        struct error err = {0};
        (void)load(text, NULL, &err);
        assert_string_equal(err.code ? err.message : "", "");
        assert_int_equal(setting_int("node.pool_size"), value);
    }
}

static void a_long_value_is_kept_whole(void **state) {
    AUTO_FREE char *text = xasprintf("[database]\nurl = %04000d\n", 7);
    assert_int_equal(load(text, NULL, &(struct error){0}), 0);
    assert_int_equal(strlen(setting_text("database.url")), 4000);
}

static void mistakes_name_the_line_and_the_cause(void **state) {
    static const char *const CASES[][2] = {
        {"[node]\npoolsize = 1",
         "line 2: there is no setting \"node.poolsize\"; the nearest is node.pool_size"},
        {"[node]\npool_size = -1", "from 0 to 1000"},
        {"[node]\nmemory_overcommit = 1,5", "a number"},
        {"[node]\nmemory_overcommit = nan", "a number"},
        {"[node]\nallow_emulation = maybe", "true or false"},
        {"[up]\npool = zfs", "auto|btrfs|directory"},
        {"\n\njust words", "line 3: expected"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        struct error err;
        assert_int_equal(load(CASES[i][0], NULL, &err), -EINVAL);
        assert_mentions(err.message, CASES[i][1]);
    }
}

static void later_sources_win(void **state) {
    struct error err;
    AUTO(strings_done) struct strings overrides = {0};
    assert_int_equal(load("", NULL, &err), 0);
    assert_int_equal(setting_int("node.pool_size"), 2);
    assert_string_equal(setting_text("log.level"), "info");
    assert_int_equal(setenv("BERTH_NODE_POOL_SIZE", "4", true), 0);
    assert_int_equal(load("[node]\npool_size = 3", NULL, &err), 0);
    assert_int_equal(setting_int("node.pool_size"), 4);
    strings_add(&overrides, "node.pool_size=5");
    assert_int_equal(load("[node]\npool_size = 3", &overrides, &err), 0);
    assert_int_equal(setting_int("node.pool_size"), 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_as_people_save_them),
        cmocka_unit_test(a_long_value_is_kept_whole),
        cmocka_unit_test(mistakes_name_the_line_and_the_cause),
        cmocka_unit_test(later_sources_win),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
