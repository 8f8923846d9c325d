#include "test.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/loop.h"
#include "crypto/crypto.h"
#include "services/builder/dockerfile.h"
#include "services/builder/mode.h"
#include "services/builder/mount_spec.h"
#include "services/builder/pattern.h"
#include "services/builder/remote_source.h"
#include "services/builder/secrets.h"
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
        {"FROM a\n\nRUN a \\\n b\nfetch x y", "line 5: fetch is no instruction"},
        {"FROM a\nONBUILD from b", "line 2: from cannot follow ONBUILD"},
        {"FROM a\nONBUILD COPY a", "line 2: COPY needs a source and a destination"},
        {"FROM a\nRUN --mount=type=secret b", "line 2: --mount: a secret needs an id"},
        {"FROM a\nRUN --mount=type=cache,target=/a,size=1 b", "size does not go with type=cache"},
        {"FROM a\nRUN --network=bridge b", "line 2: --network must be"},
        {"FROM a\nADD --parents a b", "line 2: ADD has no flag --parents"},
        {"FROM a\nCOPY --link=yes a b", "--link must be true or false"},
        {"FROM a\nCOPY --chown=a --chown=b a b", "--chown is given twice"},
        {"FROM a b", "line 1: write FROM NAME"},
        {"#escape=`\n#ESCAPE=`\nFROM a", "line 2: there are two escape directives"},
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
    static const char *const CASES[][2] = {
        {"$A/${A}x$Ax", "a b/a bx"},
        {"'$A' \"$A\"", "$A a b"},
        {"\\$A\\ \"\\q\\\"\"", "$A \\q\""},
        {"${E:-d}${E-d}${U-u}", "du"},
        {"${E:+p}${E+q}${U+r}${A:+${U:-'}'}}", "q}"},
        {"5$ $", "5$ $"},
        {"${U:?}", NULL},
        {"${A", NULL},
        {"\"a", NULL},
        {"${P#*/}|${P##*/}|${P%.*}|${P%%.*}",
         "b/\xc3\xa9.tar.gz|\xc3\xa9.tar.gz|a/b/\xc3\xa9.tar|a/b/\xc3\xa9"},
        {"${P%?.tar.gz}|${P#x}|${U%a}|${P#${A% b}}", "a/b/|a/b/\xc3\xa9.tar.gz||/b/\xc3\xa9.tar.gz"},
        {"${P/a/X}|${P//a/X}|${P//\\//-}|${P/b*./}",
         "X/b/\xc3\xa9.tar.gz|X/b/\xc3\xa9.tXr.gz|a-b-\xc3\xa9.tar.gz|a/gz"},
        {"${A//*/x}|${A%\\*}|${A#[a]}", "x|a b|a b"},
        {"$1a$$b$@", "ab"},
        {"${A:#a}", NULL},
        {"${A/a}", NULL},
        {"${}", NULL}};
    AUTO_JSON json_t *variables = json_pack("{ss ss ss}", "A", "a b", "E", "", "P", "a/b/\xc3\xa9.tar.gz");
    for (size_t i = 0; i < COUNT(CASES); i++) {
        AUTO_FREE char *word = word_expand(CASES[i][0], (struct scope){variables, '\\'}, &(struct error){0});
        assert_string_equal(word ?: "refused", CASES[i][1] ?: "refused");
    }
    AUTO_FREE char *text = word_expand("it's \"$A\" \\$A \\n", (struct scope){variables, '\\', QUOTING_NONE},
                                       &(struct error){0});
    assert_string_equal(text, "it's \"a b\" $A \\n");
}

static void heredocs_and_flags_are_found_as_buildkit_finds_them(void **state) {
    AUTO(dockerfile_done) struct dockerfile read = {0};
    AUTO(dockerfile_done) struct dockerfile trigger = {0};
    struct error err;
    assert_int_equal(dockerfile_parse(TEXT_BYTES("# unknown=1\n# escape=`\nFROM a\n"
                                                 "RUN cat << 'E F' 3<<-\t1 >x\none\nE F\n\ttwo\n\t1\n"
                                                 "RUN echo $((a << b)) '<<c' <<<d \\\\\n"
                                                 "COPY --exclude=\"a b\" --exclude=c\\ d --link -- --a b\n"
                                                 "ONBUILD COPY <<A /a\n\n# text\nA\n"),
                                      &read, &err),
                     0);
    assert_int_equal(read.count, 5);
    const struct heredoc *heredocs = read.instructions[1].heredocs;
    assert_true(read.instructions[1].heredoc_count == 2 && !heredocs[0].expands && heredocs[1].expands);
    assert_string_equal(heredocs[0].name, "E F");
    assert_string_equal(heredocs[1].body, "two\n");
    assert_int_equal(read.instructions[2].heredoc_count, 0);
    AUTO(strings_done) struct strings excludes = {0};
    instruction_flags(&read.instructions[3], "exclude", &excludes);
    assert_true(excludes.count == 2 && streq(excludes.items[0], "a b") && streq(excludes.items[1], "c d"));
    assert_true(instruction_switch(&read.instructions[3], "link", false));
    assert_string_equal(read.instructions[3].text, "--a b");
    assert_int_equal(dockerfile_parse_trigger(read.instructions[4].text, &trigger, &err), 0);
    assert_string_equal(trigger.instructions->heredocs->body, "\n# text\n");

    static const char *const PLATFORMS[] = {"+linux/x86_64",  "+Linux/X86-64",   "+amd64",
                                            "+linux",         "+linux/amd64/v3", "-linux/arm64",
                                            "-windows/amd64", "-linux/amd64x",   "-"};
    for (size_t i = 0; i < COUNT(PLATFORMS); i++)
        assert_int_equal(platform_runs_here(PLATFORMS[i] + 1), *PLATFORMS[i] == '+');
}

static void draw_text(const char *letters, char out[8]) {
    for (size_t left = draw_below(8); left--;)
        *out++ = letters[draw_below(strlen(letters))];
    *out = '\0';
}

static void a_pattern_trims_what_fnmatch_would(void **state) {
    for (int round = 0; round < 50000; round++) {
        char pattern[8], text[8], part[8];
        draw_text("ab*?", pattern);
        draw_text("ab", text);
        bool at_end = draw() & 1, longest = draw() & 1;
        size_t length = strlen(text), cut = 0;
        for (size_t size = 0, found = 0; size <= length && (longest || !found); size++) {
            FORMAT(part, "%.*s", (int)size, text + (at_end ? length - size : 0));
            if (fnmatch(pattern, part, 0) == 0) {
                cut = size;
                found++;
            }
        }
        AUTO_BUFFER struct evbuffer *out = evbuffer_new();
        pattern_trim(pattern, text, at_end, longest, out);
        evbuffer_add(out, "", 1);
        FORMAT(part, "%.*s", (int)(length - cut), text + (at_end ? 0 : cut));
        assert_string_equal(evbuffer_pullup(out, -1), part);
    }
}

static void modes_change_as_chmod_changes_them(void **state) {
    static const struct {
        const char *text;
        mode_t before, after;
    } CASES[] = {{"4755", S_IFREG | 0600, 04755},       {"+x", S_IFREG | 0640, 0751},
                 {"u=rwX,go=rX", S_IFREG | 0600, 0644}, {"u=rwX,go=rX", S_IFREG | 04700, 0755},
                 {"a+X,o=", S_IFDIR | 01600, 01710},    {"g=u-w,o=", S_IFREG | 0707, 0750},
                 {"ug+s,+t", S_IFDIR | 0755, 07755},    {"0", S_IFREG | 0644, 0}};
    for (size_t i = 0; i < COUNT(CASES); i++) {
        mode_t mode = CASES[i].before;
        assert_true(mode_apply(CASES[i].text, &mode));
        assert_int_equal(mode, (CASES[i].before & S_IFMT) | CASES[i].after);
    }
    static const char *const WRONG[] = {"", "u", "888", "17777", "u+x,", "u+q", "x+u"};
    for (size_t i = 0; i < COUNT(WRONG); i++)
        assert_false(mode_apply(WRONG[i], &(mode_t){0}));
}

static void mounts_have_their_defaults(void **state) {
    static const char *const CASES[][2] = {
        {"target=.", "0 id= target=. ro 0755 0"},
        {"Type=CACHE,dst=/a/$A/,sharing=locked,mode=0700", "1 id=/a/b,c target=/a/b,c/ rw 0700 0"},
        {"type=tmpfs,\"target=/x,y\",size=1.5KiB", "2 id= target=/x,y rw 0755 1536"},
        {"type=secret,id=a/key,required", "3 id=a/key target=/run/secrets/key rw 0400 0"},
        {"type=secret,target=/root/.netrc", "3 id=.netrc target=/root/.netrc rw 0400 0"},
        {"type=secret,src=token,env=TOKEN", "3 id=token target= rw 0400 0"},
        {"rw,src=a,target=b", "0 id= target=b rw 0755 0"},
        {"type=bind", "--mount: it needs a target"},
        {"target=a,ro=maybe", "--mount: readonly must be true or false"},
        {"type=tmpfs,target=a,size=1x", "--mount: size must be in bytes, or such as 64m"},
    };
    AUTO_JSON json_t *variables = json_pack("{ss}", "A", "b,c");
    for (size_t i = 0; i < COUNT(CASES); i++) {
        AUTO(mount_spec_done) struct mount_spec spec = {0};
        struct error err;
        if (mount_spec_parse(CASES[i][0], (struct scope){variables, '\\'}, &spec, &err) == 0)
            FORMAT(err.message, "%d id=%s target=%s %s %#o %d", spec.type, spec.id, spec.target,
                   spec.read_only ? "ro" : "rw", (int)spec.mode, (int)spec.size);
        assert_string_equal(err.message, CASES[i][1]);
    }
}

static void a_url_is_a_download_or_a_repository(void **state) {
    static const char *const CASES[][2] = {
        {"https://example.com/a/b%20c+.tgz?d=/e.git",
         "file https://example.com/a/b%20c+.tgz?d=/e.git example.com b c+.tgz  "},
        {"http://example.com", "file http://example.com example.com __unnamed__  "},
        {"http://example.com/a/%2e%2e", "file http://example.com/a/%2e%2e example.com __unnamed__  "},
        {"https://me:x@example.com:8443/r.git#v1:../docs/",
         "git https://me:x@example.com:8443/r.git example.com:8443 r.git v1 docs"},
        {"git://example.com/r?tag=v1&subdir=a", "git git://example.com/r example.com r refs/tags/v1 a"},
        {"https://example.com/r.git?branch=a#b", "the repository's URL asks for both b and refs/heads/a"},
        {"git@example.com:r.git", "a build has no SSH agent; give the repository's https:// URL"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        AUTO(remote_source_done) struct remote_source read = {0};
        struct error err;
        assert_true(source_is_remote(CASES[i][0]));
        if (remote_source_parse(CASES[i][0], "", false, &read, &err) == 0)
            FORMAT(err.message, "%s %s %s %s %s %s", read.is_git ? "git" : "file", read.url, read.host,
                   read.name, read.ref, read.subdirectory);
        assert_string_equal(err.message, CASES[i][1]);
    }
    assert_false(source_is_remote("icon@2x.png") || source_is_remote("./a@b:c") || source_is_remote("r.git"));
}

static struct evbuffer *shown;

static void show(const void *data, size_t size) {
    evbuffer_add(shown, data, size);
}

static void discard(const void *data, size_t size) {
}

static void secrets_are_masked_wherever_the_output_is_cut(void **state) {
    static const char OUTPUT[] = "a hunter2hunter2 hunte\nline one|line two no hunter";
    struct error err;
    AUTO_JSON json_t *options = json_pack("{s[{ss ss} {ss ss}]}", "secrets", "id", "a", "value", "hunter2\n",
                                          "id", "b", "value", " line one\r\nno\nline two");
    struct fields fields = fields_open(options, "secrets", &err);
    secrets_read(&fields);
    assert_int_equal(err.code, 0);
    for (int round = 0; round < 2000; round++) {
        AUTO_BUFFER struct evbuffer *out = shown = evbuffer_new();
        for (size_t at = 0, size; at < strlen(OUTPUT); at += size) {
            size = 1 + draw_below(MIN(strlen(OUTPUT) - at, 12));
            secrets_mask(false, OUTPUT + at, size, show);
            /* The other stream must not come between the halves of a secret. */
            secrets_mask(true, "x\n", 2, discard);
        }
        secrets_mask_end(show);
        evbuffer_add(out, "", 1);
        assert_string_equal(evbuffer_pullup(out, -1), "a ************** hunte\n********|******** no hunter");
    }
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
        cmocka_unit_test(heredocs_and_flags_are_found_as_buildkit_finds_them),
        cmocka_unit_test(a_pattern_trims_what_fnmatch_would),
        cmocka_unit_test(modes_change_as_chmod_changes_them),
        cmocka_unit_test(mounts_have_their_defaults),
        cmocka_unit_test(a_url_is_a_download_or_a_repository),
        cmocka_unit_test(secrets_are_masked_wherever_the_output_is_cut),
        cmocka_unit_test(ignore_rules_match_whole_parts_and_the_last_decides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
