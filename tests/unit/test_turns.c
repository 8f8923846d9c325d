#include <unistd.h>

#include "services/node/turns.h"
#include "test.h"

enum {
    TURNS = 4096
};

static struct turn turns[TURNS];
static enum {
    UNTAKEN,
    WAITING,
    RUNNING,
    ENDED
} states[TURNS];

static void on_start(void *arg) {
    size_t index = (struct turn *)arg - turns;
    assert_int_equal(TAKE_AS(states[index], RUNNING), WAITING);
    for (size_t earlier = 0; earlier < index; earlier++)
        assert_false(states[earlier] == WAITING && turns[earlier].kind == turns[index].kind);
}

static void take(size_t index, enum turn_kind kind, task_fn *start) {
    states[index] = WAITING;
    turn_take(&turns[index], kind, start, &turns[index]);
}

static void end(size_t index) {
    states[index] = ENDED;
    turn_end(&turns[index]);
}

static long room_for(enum turn_kind kind) {
    return sysconf(_SC_NPROCESSORS_ONLN) * (kind == TURN_LOAD ? 2 : 1);
}

static void check_room_is_used(enum turn_kind kind) {
    long counts[ENDED + 1] = {0};
    for (size_t i = 0; i < TURNS; i++)
        counts[states[i]] += turns[i].kind == kind;
    assert_int_equal(counts[RUNNING], MIN(counts[RUNNING] + counts[WAITING], room_for(kind)));
}

static int end_all(void **unused) {
    for (size_t i = TURNS; i-- > 0;)
        end(i);
    return 0;
}

static void they_start_in_order_whenever_there_is_room(void **unused) {
    for (size_t taken = 0; taken < TURNS;) {
        if (draw_below(3) == 0)
            take(taken++, draw_below(2) ? TURN_BOOT : TURN_LOAD, on_start);
        else
            end(draw_below(taken + 1));
        check_room_is_used(TURN_BOOT);
        check_room_is_used(TURN_LOAD);
    }
}

static void on_last_start(void *turn) {
    on_start(turn);
    loop_stop();
}

static void loads_that_never_end_let_the_next_one_start(void **unused) {
    size_t last = room_for(TURN_LOAD);
    for (size_t i = 0; i <= last; i++)
        take(i, TURN_LOAD, i == last ? on_last_start : on_start);
    assert_int_equal(states[last], WAITING);
    loop_run();
    assert_int_equal(states[last], RUNNING);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(they_start_in_order_whenever_there_is_room, end_all),
        cmocka_unit_test_teardown(loads_that_never_end_let_the_next_one_start, end_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
