/* What the node reads from a Firecracker, which its guest may have taken over. */
#include "test.h"

#include "base/fs.h"
#include "base/sock.h"
#include "services/node/console.h"
#include "services/node/firecracker_api.h"
#include "services/node/vsock.h"

enum {
    PENDING = 1000,
    CLOSED
};

static int outcome;
static struct error last;

static void await(void) {
    while (outcome == PENDING)
        assert_int_equal(event_base_loop(loop_base(), EVLOOP_ONCE), 0);
}

/* The node's end of a socket whose peer has sent this, and will send no more. */
static int socket_with(const char *text, int *peer) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    assert_int_equal(write_all(ends[1], text, strlen(text)) ?: shutdown(ends[1], SHUT_WR), 0);
    *peer = ends[1];
    outcome = PENDING;
    return ends[0];
}

static void on_connected(void *ctx, int fd) {
    outcome = fd;
}

static void the_vsock_handshake_takes_one_short_line_and_nothing_after_it(void **unused) {
    static const char *const ANSWERS[] = {"OK 1073741824\n#", "",   "OK 1",
                                          "NO 1\n",           "\n", "OK 11111111111111111111\n"};
    for (size_t i = 0; i < COUNT(ANSWERS); i++) {
        AUTO_CLOSE int peer = -1;
        struct vsock_dial dial = {0};
        vsock_dial(&dial, socket_with(ANSWERS[i], &peer), on_connected, NULL);
        await();
        AUTO_CLOSE int fd = outcome;
        char byte = 0;
        assert_int_equal(fd >= 0 && read(fd, &byte, 1) == 1 && byte == '#', i == 0);
        assert_int_equal(fd >= 0, i == 0);
    }
}

static void on_closed(void *ctx) {
    outcome = CLOSED;
}

static void on_done(void *ctx, const struct error *err) {
    outcome = err ? (last = *err).code : 0;
}

static int ask(const char *answer) {
    AUTO_CLOSE int peer = -1;
    struct api *api = api_new(socket_with(answer, &peer), on_closed, NULL);
    api_run(api, json_pack("[[s{}]]", "PATCH /vm"), on_done);
    await();
    api_free(api);
    return outcome;
}

static void the_api_s_answers_are_bounded_and_a_fault_is_quoted(void **unused) {
    assert_int_equal(ask("HTTP/1.1 204 \r\nServer: x\r\n\r\n"), 0);
    assert_int_equal(
        ask("HTTP/1.1 400 \r\nContent-Length: 38\r\n\r\n{\"fault_message\":\"full (os error 28)\"}"),
        -ENOSPC);
    assert_mentions(last.message, "PATCH /vm: full");
    assert_int_equal(ask("HTTP/1.1 400 \r\nContent-Length: 0\r\n\r\n"), -EIO);
    assert_int_equal(ask("HTTP/1.1 200 \r\nContent-Length: 9\r\n\r\ncut"), CLOSED);
    assert_int_equal(ask("nonsense"), CLOSED);
    AUTO_FREE char *large = xasprintf("HTTP/1.1 200 \r\nContent-Length: 100000\r\n\r\n%100000s", "");
    assert_int_equal(ask(large), CLOSED);
}

static void on_changed(void *ctx) {
    outcome = 0;
}

static void a_console_keeps_the_end_of_what_was_said(void **unused) {
    char folder[] = "/var/tmp/berth-test-XXXXXX";
    struct path path = path_of("%s/console", mkdtemp(folder));
    AUTO_CLOSE int writer = console_make(path.text, &last);
    static struct console console;
    static char said[20 * 3 * CONSOLE_KEPT];
    console_follow(&console, path.text, on_changed, NULL);
    for (size_t round = 0, total = 0; round < 20; round++) {
        size_t size = 1 + draw_below(round % 4 ? 100 : 3 * CONSOLE_KEPT);
        for (size_t i = 0; i < size; i++)
            said[total + i] = (char)(1 + draw_below(255));
        assert_int_equal(write_all(writer, said + total, size), 0);
        total += size;
        outcome = PENDING;
        await();
        assert_string_equal(console.text, said + total - MIN(total, CONSOLE_KEPT));
    }
    static const char LAST[] = "\0[ 1.0] Kernel panic - not syncing\r\nmore";
    assert_int_equal(write_all(writer, LAST, sizeof LAST), 0);
    close_at(&writer);
    while (!console.ended)
        assert_int_equal(event_base_loop(loop_base(), EVLOOP_ONCE), 0);
    console_stop(&console);
    assert_true(console_explain(console.text, &last));
    assert_string_equal(last.message, "the guest stopped: Kernel panic - not syncing");
    assert_int_equal(tree_remove(folder, &last), 0);
}

static void only_a_reboot_that_the_guest_asked_for_is_clean(void **unused) {
    static const struct {
        const char *text;
        bool explains;
        int code;
    } CASES[] = {
        {"[ 9.1] reboot: Restarting system\r\n", true, ERR_REBOOTED},
        {"[ 9.1] reboot: Power down\r\n", true, ERR_REBOOTED},
        {"error guestd: long ago\r\n[ 9.1] reboot: System halted\r\n", true, ERR_REBOOTED},
        {"reboot: Restarting system\r\n[ 9.1] Kernel panic - not syncing\r\n", true, -EIO},
        {"error guestd: cannot mount the disk\r\n", true, -EIO},
        {"", false, -EIO},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        struct error cause;
        assert_int_equal(console_explain(CASES[i].text, &cause), CASES[i].explains);
        assert_int_equal(cause.code, CASES[i].code);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_vsock_handshake_takes_one_short_line_and_nothing_after_it),
        cmocka_unit_test(the_api_s_answers_are_bounded_and_a_fault_is_quoted),
        cmocka_unit_test(a_console_keeps_the_end_of_what_was_said),
        cmocka_unit_test(only_a_reboot_that_the_guest_asked_for_is_clean),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
