#include "test.h"

#include <ctype.h>

#include "base/loop.h"
#include "crypto/crypto.h"
#include "services/builder/dockerfile.h"
#include "services/builder/words.h"
#include "tar/ignore.h"

static void a_dockerfile_reads_the_same_however_it_was_saved(void **state) {
    static const char *const LINES[][2] = {{"FROM", "--platform=linux/amd64 base AS one"},
                                           {"RUN", "echo a b c"},
                                           {"ENV", "A=\"b c\" D=e"},
                                           {"COPY", "--chown=1:1 a b"},
                                           {"CMD", "[\"a\", \"b\"]"},
                                           {"RUN", "cat <<-EOF"}};
    static const char *const TEXTS[] = {"base AS one", "echo a b c",     "A=\"b c\" D=e",
                                        "a b",         "[\"a\", \"b\"]", "cat <<-EOF"};
    for (int round = 0; round < 2000; round++) {
        AUTO_BUFFER struct evbuffer *file = evbuffer_new();
        const char *end = draw() & 1 ? "\r\n" : "\n";
        char escape = draw() & 1 ? '`' : '\\';
        evbuffer_add_printf(file, "%s# Escape = %c%s", draw() & 1 ? UTF8_BOM : "", escape, end);
        for (size_t i = 0; i < COUNT(LINES); i++) {
            evbuffer_add_printf(file, "%s%s%s", draw() & 1 ? " # note" : "\t", end, draw() & 1 ? "  " : "");
            for (const char *at = LINES[i][0]; *at; at++)
                evbuffer_add_printf(file, "%c", draw() & 1 ? tolower(*at) : *at);
            evbuffer_add_printf(file, draw() & 1 ? " " : "\t ");
            for (const char *at = LINES[i][1]; *at; at++) {
                if (*at != '#' && draw_below(8) == 0)
                    evbuffer_add_printf(file, "%c%s%s%s# inside%s", escape, draw() & 1 ? " " : "", end, end,
                                        end);
                if (*at == ' ')
                    evbuffer_add(file, at++, 1);
                evbuffer_add(file, at, 1);
            }
            evbuffer_add_printf(file, "%s", end);
        }
        evbuffer_add_printf(file, "\t# kept%s%s\tEOF%s", end, end, draw() & 1 ? end : "");

        AUTO(dockerfile_done) struct dockerfile read = {0};
        struct error err;
        assert_int_equal(
            dockerfile_parse((struct bytes){evbuffer_pullup(file, -1), evbuffer_get_length(file)}, &read,
                             &err),
            0);
        assert_int_equal(read.count, COUNT(LINES));
        for (size_t i = 0; i < COUNT(LINES); i++) {
            assert_string_equal(read.instructions[i].name, LINES[i][0]);
            assert_string_equal(read.instructions[i].text, TEXTS[i]);
        }
        assert_string_equal(instruction_flag(&read.instructions[3], "chown"), "1:1");
        assert_string_equal(read.instructions[5].heredocs[0].body, "# kept\n\n");
    }
}

static void what_is_not_supported_is_refused_with_its_line(void **state) {
    static const char *const CASES[][2] = {
        {"FROM a\n\nRUN a \\\n b\nadd x y", "line 5: add is not supported; use COPY"},
        {"FROM a\nONBUILD RUN a", "line 2: ONBUILD is not"},
        {"FROM a\nRUN --mount=type=secret,id=a b", "line 2: RUN --mount=type=secret"},
        {"FROM a\nCOPY --parents a b", "line 2: COPY --parents"},
        {"FROM a\nRUN <<EOF\na\n", "line 2: no line ends the heredoc EOF"},
        {"FROM a\nSHELL bash", "line 2: SHELL needs"},
        {"FROM a\nUSER", "line 2: USER needs"},
        {"ARG a\nRUN a", "line 2: RUN comes before"},
        {"# only this", "no FROM"},
        {"\xff\xfe"
         "F",
         "not UTF-8"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        AUTO(dockerfile_done) struct dockerfile read = {0};
        struct error err;
        assert_int_equal(dockerfile_parse(TEXT_BYTES(CASES[i][0]), &read, &err), -EINVAL);
        assert_mentions(err.message, CASES[i][1]);
    }
}

static void words_expand_as_in_a_shell(void **state) {
    static const char *const CASES[][2] = {{"$A/${A}x$Ax", "a b/a bx"},
                                           {"'$A' \"$A\"", "$A a b"},
                                           {"\\$A\\ \"\\q\\\"\"", "$A \\q\""},
                                           {"${E:-d}${E-d}${U-u}", "du"},
                                           {"${E:+p}${E+q}${U+r}${A:+${U:-'}'}}", "q}"},
                                           {"5$ $", "5$ $"},
                                           {"${U:?}", NULL},
                                           {"${A", NULL},
                                           {"\"a", NULL},
                                           {"${A#a}", NULL}};
    AUTO_JSON json_t *variables = json_pack("{ss ss}", "A", "a b", "E", "");
    for (size_t i = 0; i < COUNT(CASES); i++) {
        AUTO_FREE char *word = word_expand(CASES[i][0], (struct scope){variables, '\\'}, &(struct error){0});
        assert_string_equal(word ?: "refused", CASES[i][1] ?: "refused");
    }
    AUTO_FREE char *text = word_expand("it's \"$A\" \\$A \\n", (struct scope){variables, '\\', QUOTING_NONE},
                                       &(struct error){0});
    assert_string_equal(text, "it's \"a b\" $A \\n");
}

/* The slow, plain way. */
static bool leads(const char *pattern, const char *path) {
    if (!*pattern || !*path)
        return !*pattern;
    if (*pattern == 'S')
        return leads(pattern + 1, path) || leads(pattern, path + 1);
    return (*pattern == '*' || *pattern == *path) && leads(pattern + 1, path + 1);
}

static void draw_parts(const char *letters, char *brief, char *whole) {
    for (size_t left = 1 + draw_below(5); left--;) {
        char letter = *brief++ = letters[draw_below(strlen(letters))];
        whole = stpcpy(stpcpy(whole, letter == 'S' ? "**" : (char[]){letter, 0}), left ? "/" : "");
    }
    *brief = '\0';
}

static void ignore_rules_match_whole_parts_and_the_last_decides(void **state) {
    struct error err;
    for (int round = 0; round < 50000; round++) {
        char brief_pattern[8], pattern[32], brief_path[8], path[32];
        draw_parts("ab*S", brief_pattern, pattern);
        draw_parts("ab", brief_path, path);
        AUTO(ignore_done) struct ignore ignore = {0};
        assert_int_equal(ignore_parse(&ignore, TEXT_BYTES(pattern), &err), 0);
        assert_int_equal(ignore_matches(&ignore, path), leads(brief_pattern, brief_path));
    }
    AUTO(ignore_done) struct ignore ignore = {0};
    assert_int_equal(ignore_parse(&ignore,
                                  TEXT_BYTES(UTF8_BOM "/out/ \r\n\r\n# *\r\n! ./out/keep\r\n**.log\r\n*.md"),
                                  &err),
                     0);
    static const char *const CASES[] = {"-out",   "-out/a/b", "+out/keep/a", "-out/keep/a.log",
                                        "+outer", "-a.md",    "+docs/a.md",  "-a/b/c.log"};
    for (size_t i = 0; i < COUNT(CASES); i++)
        assert_int_equal(ignore_matches(&ignore, CASES[i] + 1), *CASES[i] == '-');
    assert_true(ignore_has_exception_under(&ignore, "out") && !ignore_has_exception_under(&ignore, "out/a"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dockerfile_reads_the_same_however_it_was_saved),
        cmocka_unit_test(what_is_not_supported_is_refused_with_its_line),
        cmocka_unit_test(words_expand_as_in_a_shell),
        cmocka_unit_test(ignore_rules_match_whole_parts_and_the_last_decides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
