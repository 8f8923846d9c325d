/* guestd's decisions, and what it reads of /proc. */
#include "test.h"

#include <netinet/in.h>
#include <signal.h>

#include "guestd/linger.h"
#include "guestd/outside.h"
#include "guestd/procfs.h"

static void a_command_lingers_while_its_children_work_and_never_past_its_bounds(void **state) {
    for (int round = 0; round < 2000; round++) {
        struct linger_sample first = {draw_below(1U << 30), draw_below(1U << 30)}, now = first;
        int64_t limit_ms = draw_below(2) ? INT64_MAX : (int64_t)draw_below(2 * LINGER_MAX_MS);
        size_t busy_looks = draw_below(200), output_max = draw_below(2) ? 100 : MIB;
        struct lingering linger = linger_begin(first, limit_ms);
        for (size_t look = 1;; look++) {
            bool works = look <= busy_looks;
            size_t sign = draw_below(3);
            now.cpu_us += works && sign == 0 ? LINGER_IDLE_CPU_US : draw_below(LINGER_IDLE_CPU_US);
            now.output_bytes += works && sign == 1 ? 1 + draw_below(output_max) : 0;
            bool is_within = (int64_t)look * LINGER_LOOK_MS < MIN(limit_ms, LINGER_MAX_MS) &&
                             now.output_bytes - first.output_bytes < LINGER_OUTPUT_MAX;
            assert_int_equal(linger_goes_on(&linger, now, works && sign == 2), works && is_within);
            if (!works || !is_within)
                break;
        }
    }
}

static struct endpoint endpoint(uint32_t address, uint16_t port) {
    return (struct endpoint){htonl(address), htons(port)};
}

static void only_a_connection_with_no_end_in_the_guest_leads_outside(void **state) {
    enum {
        OUTSIDE,
        LOOPBACK,
        INTERFACE,
        TRANSLATED,
        KINDS,
        COUNT_MAX = 40
    };
    const uint32_t guest = 0x0a000002, container = 0x0a000102, far = 0xcb007100;
    for (int round = 0; round < 2000; round++) {
        uint32_t own[] = {htonl(container), htonl(guest)};
        struct tcp_socket sockets[2 * COUNT_MAX];
        size_t count = 0;
        for (uint16_t port = draw_below(COUNT_MAX); port > 0; port--) {
            size_t kind = draw_below(KINDS);
            const uint32_t to[KINDS] = {far + draw_below(3), INADDR_LOOPBACK + draw_below(3), container, far};
            /* `namespace` carries the kind through the sort. */
            struct tcp_socket client = {endpoint(guest, 40000 + port), endpoint(to[kind], draw_below(3)),
                                        .namespace = kind};
            sockets[count++] = client;
            if (kind == TRANSLATED)
                sockets[count++] =
                    (struct tcp_socket){endpoint(container, 80), client.local, .namespace = kind};
        }
        outside_mark(sockets, count, own, COUNT(own));
        for (size_t i = 0; i < count; i++)
            assert_int_equal(sockets[i].leads_outside, sockets[i].namespace == OUTSIDE);
    }
}

static void no_name_confuses_the_reading_of_a_process(void **state) {
    for (int round = 0; round < 5000; round++) {
        char name[16] = "", text[256];
        for (size_t i = draw_below(sizeof name); i-- > 0;)
            name[i] = "() R1\n"[draw_below(6)];
        struct proc_stat found;
        int parent = (int)draw_below(99999), terminal = (int)draw_below(2) * 34816;
        uint64_t ignored = draw();
        FORMAT(text,
               "77 (%s) D %d 5 6 %d 8 9 10 11 12 13 14 15 16 17 18 19 20"
               " 21 22 23 24 25 26 27 28 29 30 31 32 %ju 34\n",
               name, parent, terminal, (uintmax_t)ignored);
        assert_true(proc_stat_parse(text, &found));
        assert_true(found.pid == 77 && found.state == 'D' && found.parent == parent);
        assert_true(found.has_terminal == (terminal != 0) && found.ignored_signals == ignored);
        text[draw_below(strstr(text, " 32 ") - text)] = '\0';
        assert_false(proc_stat_parse(text, &found));
    }
}

static void the_kernel_s_own_text_is_read_right(void **state) {
    struct proc_stat self;
    (void)signal(SIGUSR1, SIG_IGN);
    assert_true(proc_stat_read(getpid(), &self));
    assert_true(self.pid == getpid() && self.parent == getppid() && self.state == 'R');
    assert_true(self.ignored_signals & UINT64_C(1) << (SIGUSR1 - 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_command_lingers_while_its_children_work_and_never_past_its_bounds),
        cmocka_unit_test(only_a_connection_with_no_end_in_the_guest_leads_outside),
        cmocka_unit_test(no_name_confuses_the_reading_of_a_process),
        cmocka_unit_test(the_kernel_s_own_text_is_read_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
