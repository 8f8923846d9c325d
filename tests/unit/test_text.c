#include "test.h"

#include "base/clock.h"
#include "base/id.h"
#include "http/url.h"
#include "model/env_file.h"
#include "model/template.h"
#include "json/json.h"

static void durations(void **state) {
    static const struct {
        const char *text;
        int64_t ms;
    } CASES[] = {{"30s", 30000}, {"1.5m", 90000}, {"6h", 21600000}, {"2d", 172800000}, {"1h30m", 5400000},
                 {"250ms", 250}, {"0s", 0},       {"0.5ms", 1},     {"", -1},          {"5", -1},
                 {"s", -1},      {"-1s", -1},     {"1e3s", -1},     {"0x1s", -1},      {"1.2.3s", -1},
                 {"5 s", -1},    {"5sec", -1},    {"9999d", -1},    {".s", -1}};
    for (size_t i = 0; i < COUNT(CASES); i++) {
        int64_t ms = -1;
        assert_int_equal(duration_parse(CASES[i].text, &ms), CASES[i].ms >= 0);
        assert_int_equal(ms, CASES[i].ms);
    }
}

static void times_stay_in_their_format(void **state) {
    assert_string_equal(clock_format(INT64_C(1700000000000123)).text, "2023-11-14T22:13:20.000123Z");
    assert_string_equal(clock_format(INT64_MAX).text, "9999-12-31T23:59:59.999999Z");
    assert_string_equal(clock_format(INT64_MIN).text, "1970-01-01T00:00:00.000000Z");
}

static void env_files_read_the_same_however_they_are_saved(void **state) {
    static const char *const ENDS[] = {"\n", "\r\n", "\r", " \r\n\r\n", "\n# A=comment\n"},
                             *const QUOTES[] = {"", "\"", "'"};
    for (int round = 0; round < 2000; round++) {
        AUTO(strings_done) struct strings wanted = {0};
        AUTO(strings_done) struct strings read = {0};
        char file[1024] = "";
        FORMAT(file, "%s", draw_below(2) ? UTF8_BOM : "");
        for (size_t line = draw_below(6); line > 0; line--) {
            const char *quote = QUOTES[draw_below(COUNT(QUOTES))];
            char value[8] = "";
            for (size_t at = draw_below(sizeof value); at-- > 0;)
                value[at] = "a=#$\\ '\""[draw_below(*quote ? 8 : 5)];
            strings_add(&wanted, "V%zu=%s", line, value);
            text_format(file + strlen(file), sizeof file - strlen(file), "%sV%zu%s%s%s%s%s",
                        draw_below(2) ? "export " : "", line, draw_below(2) ? " = " : "=", quote, value,
                        quote, line > 1 || draw_below(2) ? ENDS[draw_below(COUNT(ENDS))] : "");
        }
        assert_int_equal(
            env_file_parse((struct bytes){(uint8_t *)file, strlen(file)}, &read, &(struct error){0}), 0);
        assert_int_equal(read.count, wanted.count);
        for (size_t i = 0; i < wanted.count && i < read.count; i++)
            assert_string_equal(read.items[i], wanted.items[i]);
    }
}

static void whole_numbers(void **state) {
    int64_t value = 0;
    assert_true(text_to_int("-5", -5, 5, &value));
    assert_int_equal(value, -5);
    static const char *const BAD[] = {"", "-", "+1", " 1", "1 ", "1.0", "9223372036854775808"};
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_false(text_to_int(BAD[i], INT64_MIN, INT64_MAX, &value));
}

/* jansson's validator is the oracle. */
static void utf8_agrees_with_jansson(void **state) {
    static const uint8_t EDGES[] = {'a',  '\n', 0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf,
                                    0xc1, 0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5};
    for (int round = 0; round < 200000; round++) {
        char text[8] = "";
        size_t size = draw_below(sizeof text);
        for (size_t i = 0; i < size; i++)
            text[i] = (char)EDGES[draw_below(sizeof EDGES)];
        AUTO_JSON json_t *oracle = json_stringn(text, size);
        assert_int_equal(utf8_valid(text, size), oracle != NULL);

        AUTO_BYTES struct bytes repaired = utf8_repair(text, size);
        assert_true(utf8_valid(repaired.data, repaired.size));
        assert_int_equal(streq((char *)repaired.data, text), oracle != NULL);
        AUTO_FREE char *printable = text_printable(text);
        assert_true(utf8_valid(printable, strlen(printable)));
        assert_null(strpbrk(printable, "\n\x7f"));
    }
}

static void queries_round_trip(void **state) {
    struct error err;
    for (int round = 0; round < 20000; round++) {
        char name[12] = "", value[12] = "";
        draw_bytes(name, draw_below(sizeof name));
        draw_bytes(value, draw_below(sizeof value));
        AUTO_FREE char *encoded_name = url_encode(name);
        AUTO_FREE char *encoded_value = url_encode(value);
        AUTO_FREE char *text = xasprintf("&%s=%s&", encoded_name, encoded_value);
        AUTO(query_done) struct query query = {0};
        assert_int_equal(query_parse(text, &query, &err), 0);
        assert_string_equal(query_get(&query, name), value);
    }
    static const char *const BAD[] = {"a=%", "a=%1", "a=%zz", "%00=b"};
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_int_equal(query_parse(BAD[i], &(struct query){0}, &err), -EINVAL);
}

static void redirects_stay_beneath_the_root(void **state) {
    static const char *const CASES[][2] = {{"next?a=../b", "/dir/next?a=../b"},
                                           {"/top", "/top"},
                                           {"?q", "/dir/page?q"},
                                           {"../../../8000:open", "/8000:open"},
                                           {"/a/%2E./.%2e/x", "/x"},
                                           {"..\\..\\x", "/x"},
                                           {"a/..", "/dir/"},
                                           {"http://localhost:8000/in", "/in"},
                                           {"HTTP://API.example.com.:80/v1", "/v1"},
                                           {"//api.example.com", "/"},
                                           {"http://0x7f.1:7780/v1", "/v1"},
                                           {"http://other.example.com@api.example.com/v1", "/v1"},
                                           {"http:/v1", "/dir/http:/v1"},
                                           {"https://other.example.com:8443/x", NULL}};
    for (size_t i = 0; i < COUNT(CASES); i++) {
        AUTO_FREE char *path = url_confine(CASES[i][0], "/dir/page", "api.example.com:7780");
        assert_string_equal(path ?: "elsewhere", CASES[i][1] ?: "elsewhere");
    }
    static const char *const PARTS[] = {"/", "/", ".", "..", "%2e", "\\", "a", "http:"};
    for (int round = 0; round < 100000; round++) {
        char location[64] = "", *end = location;
        for (size_t parts = draw_below(10); parts > 0; parts--)
            end = stpcpy(end, PARTS[draw_below(COUNT(PARTS))]);
        AUTO_FREE char *path = url_confine(location, draw_below(2) ? "" : "/../b/", "a");
        AUTO_FREE char *ended = xasprintf("%s/", path ?: "");
        assert_true(*ended == '/' && !strstr(ended, "/../") && !strstr(ended, "/.%2e/") &&
                    !strchr(ended, '\\'));
    }
}

static void template_references(void **state) {
    struct template_ref ref;
    struct error err;
    assert_int_equal(template_ref_parse("", &ref, &err), 0);
    assert_string_equal(ref.name, "base");
    assert_string_equal(ref.tag, "latest");
    assert_int_equal(template_ref_parse("py-3.1:V2", &ref, &err), 0);
    assert_string_equal(ref.tag, "V2");
    static const char *const BAD[] = {":v", "a:", "a:b:c", "A", "a/b", "a@sha256:12", "a@", "a b"};
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_int_equal(template_ref_parse(BAD[i], &ref, &err), -EINVAL);
}

static void ids_are_safe_in_subjects_and_paths(void **state) {
    assert_true(id_valid(id_new("sbx_").text, "sbx_"));
    static const char *const BAD[] = {"sbx_", "op_a", "sbx_a.b", "sbx_*", "sbx_../x", "sbx_A", "sbx_a b"};
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_false(id_valid(BAD[i], "sbx_"));
}

static void words_match_whole(void **state) {
    static const struct {
        const char *words, *word;
        bool found;
    } CASES[] = {{"a bc d", "a", true},  {"a bc d", "bc", true}, {" a  d ", "d", true},
                 {"a bc d", "b", false}, {"a bc d", "c", false}, {"a bc d", "a bc", false},
                 {"a", "A", false},      {"a  b ", "", false},   {"", "a", false}};
    for (size_t i = 0; i < COUNT(CASES); i++)
        assert_int_equal(words_have(CASES[i].words, CASES[i].word), CASES[i].found);
}

static void only_ascii_is_lowered(void **state) {
    char cases[][2][8] = {{"", ""}, {"Ab-9Z", "ab-9z"}, {"@[`{", "@[`{"}, {"\xc3\x89X", "\xc3\x89x"}};
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_string_equal(text_lower(cases[i][0]), cases[i][1]);
}

static void last_parts_of_paths(void **state) {
    static const char *const CASES[][2] = {{"", ""},        {"a", "a"}, {"/", ""},
                                           {"/a/bc", "bc"}, {"a/", ""}, {"a//..", ".."}};
    for (size_t i = 0; i < COUNT(CASES); i++)
        assert_string_equal(path_last(CASES[i][0]), CASES[i][1]);
}

static void hex_pairs(void **state) {
    static const struct {
        const char *text;
        int byte;
    } CASES[] = {{"00", 0},
                 {"2f", 47},
                 {"Ff", 255},
                 {"414", 65},
                 {"", -1},
                 {"4", -1},
                 {"4g", -1},
                 {"0x", -1},
                 {"+1", -1},
                 {" 1", -1},
                 {"\xff"
                  "0",
                  -1}};
    for (size_t i = 0; i < COUNT(CASES); i++)
        assert_int_equal(hex_pair(CASES[i].text), CASES[i].byte);
}

static void only_enough_of_an_id_stands_for_it(void **state) {
    for (int round = 0; round < 1000; round++) {
        char tail[ID_CHARS + 3] = "";
        size_t length = draw_below(sizeof tail);
        for (size_t i = 0; i < length; i++)
            tail[i] = (LOWER DIGITS)[draw_below(36)];
        AUTO_FREE char *typed = xasprintf("sbx_%s", tail);
        assert_int_equal(id_is_prefix(typed, "sbx_"), length >= 4);
        assert_false(id_is_prefix(tail, "sbx_") || id_is_prefix(typed, "snap_"));
        assert_string_equal(id_spelled_out(typed, "sbx_").text, length == ID_CHARS ? typed : "");
        assert_string_equal(id_spelled_out(tail, "sbx_").text, length == ID_CHARS ? typed : "");
        assert_string_equal(id_spelled_out(typed, "snap_").text, "");
    }
}

static void a_file_of_nothing_but_space_is_empty(void **state) {
    for (int round = 0; round < 1000; round++) {
        char text[16] = UTF8_BOM;
        size_t start = draw() & 1 ? strlen(UTF8_BOM) : 0, size = start + draw_below(8);
        for (size_t i = start; i < size; i++)
            text[i] = SPACES[draw_below(strlen(SPACES))];
        struct bytes content = {(uint8_t *)text, size};
        struct error err;
        assert_int_equal(text_check_file("f", content, &err), -EINVAL);
        assert_string_equal(err.message, "f is empty");
        if (size == start)
            continue;
        text[start + draw_below(size - start)] = '{';
        assert_int_equal(text_check_file("f", content, &err), 0);
    }
}

static void errors_gain_context(void **state) {
    struct error err;
    errno = ENOENT;
    assert_int_equal(error_errno(&err, "cannot open %s", "x"), -ENOENT);
    assert_int_equal(error_wrap(&err, "step %d", 2), -ENOENT);
    assert_string_equal(err.message, "step 2: cannot open x: No such file or directory");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations),
        cmocka_unit_test(redirects_stay_beneath_the_root),
        cmocka_unit_test(times_stay_in_their_format),
        cmocka_unit_test(env_files_read_the_same_however_they_are_saved),
        cmocka_unit_test(whole_numbers),
        cmocka_unit_test(utf8_agrees_with_jansson),
        cmocka_unit_test(queries_round_trip),
        cmocka_unit_test(template_references),
        cmocka_unit_test(words_match_whole),
        cmocka_unit_test(only_ascii_is_lowered),
        cmocka_unit_test(last_parts_of_paths),
        cmocka_unit_test(hex_pairs),
        cmocka_unit_test(only_enough_of_an_id_stands_for_it),
        cmocka_unit_test(a_file_of_nothing_but_space_is_empty),
        cmocka_unit_test(errors_gain_context),
        cmocka_unit_test(ids_are_safe_in_subjects_and_paths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
