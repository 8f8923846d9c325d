#include "test.h"

#include "base/text.h"
#include "model/mirrors.h"
#include "services/builder/challenge.h"

#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void names_follow_docker_s_rules(void **state) {
    static const char *const CASES[][3] = {
        {"app", "docker.io", "docker.io/library/app:latest"},
        {"docker.io/app:1", "example.com", "docker.io/library/app:1"},
        {"index.docker.io/app", "", "docker.io/library/app:latest"},
        {"Registry-1.Docker.IO/team/app", "", "docker.io/team/app:latest"},
        {"app", "hub.example.com", "hub.example.com/library/app:latest"},
        {"team/app:1.2", "hub.example.com", "hub.example.com/team/app:1.2"},
        {"example.com/app", "docker.io", "example.com/app:latest"},
        {"localhost/app", "docker.io", "localhost/app:latest"},
        {"localhost:5000", "docker.io", "docker.io/library/localhost:5000"},
        {"[::1]:5000/a/b/c:X", "", "[::1]:5000/a/b/c:X"},
        {"a__b--c.d_e:_1@" DIGEST, "docker.io", "docker.io/library/a__b--c.d_e@" DIGEST},
    };
    static const char *const BAD[] = {"",           "Team/app",
                                      "App",        "example.com/a/../b",
                                      "a@sha256:0", "a@b.example.com/c",
                                      DIGEST,       "a..b",
                                      "a___b",      "a-",
                                      "a/",         "/a",
                                      "a:",         "a:-1",
                                      "a:.1",       "a b",
                                      "a._b",       "https://example.com/a"};
    struct image_name name;
    struct error err;
    for (size_t i = 0; i < COUNT(CASES); i++) {
        assert_int_equal(image_name_parse(CASES[i][0], CASES[i][1], &name, &err), 0);
        assert_string_equal(name.text, CASES[i][2]);
    }
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_int_equal(image_name_parse(BAD[i], DOCKER_HUB, &name, &err), -EINVAL);
    assert_int_equal(image_name_parse("app", "", &name, &err), -ENOENT);
}

static void a_whole_name_stands_for_itself_under_any_default(void **state) {
    static const char *const PIECES[] = {"a", "b1", "/",          "/",         ".",          "-", "_",
                                         ":", ":5", "docker.io/", "localhost", ("@" DIGEST), "X"};
    size_t accepted = 0;
    for (int round = 0; round < 50000; round++) {
        char text[1024] = "";
        for (size_t count = 1 + draw_below(7); count--;)
            text_format(strchr(text, '\0'), 100, "%s", PIECES[draw_below(COUNT(PIECES))]);
        struct image_name first, again;
        struct error err;
        if (image_name_parse(text, "hub.example.com", &first, &err) < 0)
            continue;
        accepted++;
        assert_int_equal(image_name_parse(first.text, "", &again, &err), 0);
        assert_string_equal(again.text, first.text);
    }
    assert_true(accepted > 1000);
}

static void mirrors_are_picked_by_their_registry(void **state) {
    const char *setting =
        " https://One.example.com/ , example.org = http://two.example.com:5000/a/b/,,index.docker.io=HTTPS://three.example.com";
    struct endpoint found[MIRRORS_MAX];
    struct error err;
    assert_int_equal(mirrors_of(setting, DOCKER_HUB, found, &err), 2);
    assert_string_equal(found[0].host, "one.example.com");
    assert_string_equal(found[1].host, "three.example.com");
    assert_true(!*found[0].prefix && !found[0].plain_http && !found[1].plain_http);
    assert_int_equal(mirrors_of(setting, "example.org", found, &err), 1);
    assert_string_equal(found[0].prefix, "a/b/");
    assert_true(found[0].plain_http);

    static const char *const BAD[] = {"example.com",
                                      "ftp://example.com",
                                      "https://",
                                      "=https://example.com",
                                      "https://user:hunter2@example.com",
                                      "https://example.com/a?b"};
    for (size_t i = 0; i < COUNT(BAD); i++) {
        assert_int_equal(mirrors_of(BAD[i], "example.net", found, &err), -EINVAL);
        assert_null(strstr(err.message, "hunter2"));
    }
}

static void a_challenge_s_values_may_hold_commas(void **state) {
    AUTO_FREE char *service =
        challenge_parameter("Bearer realm=\"https://example.com/?a,service=b\", Service=c", "service");
    assert_string_equal(service, "c");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_follow_docker_s_rules),
        cmocka_unit_test(a_whole_name_stands_for_itself_under_any_default),
        cmocka_unit_test(mirrors_are_picked_by_their_registry),
        cmocka_unit_test(a_challenge_s_values_may_hold_commas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
