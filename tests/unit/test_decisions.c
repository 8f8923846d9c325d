/* The transition table, placement, and verdicts on reports. */
#include "test.h"

#include "model/wire_error.h"
#include "services/scheduler/placement.h"
#include "services/scheduler/verdict.h"

#define S(name) BERTH__STATE__STATE_##name

static void every_state_can_be_deleted_and_none_comes_back(void **unused) {
    for (Berth__State state = S(CREATING); state <= S(DELETED); state++) {
        assert_int_equal(state_from_name(STATE_NAME(state)), state);
        Berth__State next = lifecycle_next(state, TRIGGER_DELETE);
        assert_int_equal(next == S(DELETING) ? lifecycle_next(next, TRIGGER_DONE) : next, S(DELETED));
    }
    for (enum trigger trigger = 0; trigger < TRIGGER_COUNT; trigger++)
        for (Berth__State state = S(FAILED); state <= S(DELETED); state++)
            assert_false(lifecycle_holds_vm(lifecycle_next(state, trigger)));
    assert_int_equal(lifecycle_next((Berth__State)99, TRIGGER_DELETE), S(UNKNOWN));
}

static void a_request_leads_to_the_state_that_it_asks_for(void **unused) {
    static const Berth__State GOALS[] = {[TRIGGER_PAUSE] = S(PAUSED),
                                         [TRIGGER_SUSPEND] = S(SUSPENDED),
                                         [TRIGGER_STOP] = S(STOPPED),
                                         [TRIGGER_WAKE] = S(RUNNING)};
    for (enum trigger trigger = 0; trigger < COUNT(GOALS); trigger++) {
        assert_int_equal(lifecycle_next(GOALS[trigger], trigger), GOALS[trigger]);
        for (Berth__State state = S(CREATING); state <= S(DELETED); state++) {
            Berth__State next = lifecycle_next(state, trigger);
            if (next != S(UNKNOWN) && next != state)
                assert_int_equal(lifecycle_next(next, TRIGGER_DONE), GOALS[trigger]);
        }
    }
}

static void reports_that_are_late_or_from_another_run_change_no_state(void **unused) {
    assert_int_equal(verdict_on_report(S(CREATING), S(RUNNING), true, FAILURE_CRASHED), VERDICT_DONE);
    assert_int_equal(verdict_on_report(S(RUNNING), S(FAILED), true, FAILURE_CRASHED), VERDICT_LOST);
    assert_int_equal(verdict_on_report(S(DELETING), S(RUNNING), true, FAILURE_CRASHED), VERDICT_NOTHING);
    assert_int_equal(verdict_on_report(S(DELETED), S(RUNNING), true, FAILURE_CRASHED), VERDICT_EVICT);
    assert_int_equal(verdict_on_report(S(FAILED), S(RUNNING), true, "start_failed"), VERDICT_EVICT);
    /* It may have crashed since, and eviction would take its disk. */
    assert_int_equal(verdict_on_report(S(FAILED), S(RUNNING), true, FAILURE_CRASHED), VERDICT_NOTHING);
    for (Berth__State recorded = S(CREATING); recorded <= S(DELETED); recorded++) {
        assert_int_equal(verdict_on_report(recorded, recorded, true, FAILURE_CRASHED), VERDICT_NOTHING);
        for (Berth__State reported = S(CREATING); reported <= S(DELETED); reported++)
            assert_int_equal(verdict_on_report(recorded, reported, false, FAILURE_CRASHED),
                             reported == S(DELETED) ? VERDICT_NOTHING : VERDICT_EVICT);
    }
}

static bool fits(const struct candidate *node, struct demand demand) {
    return !*node->pressure && (node->kvm || !demand.require_kvm) && demand.memory_mib <= node->memory_mib &&
           node->used_mib + demand.memory_mib <= node->capacity_mib &&
           node->used_sandboxes < node->max_sandboxes;
}

static void placement_takes_the_roomiest_node_that_fits(void **unused) {
    for (int round = 0; round < 50000; round++) {
        struct candidate nodes[4];
        struct demand demand = {1 + (int64_t)draw_below(6), draw_below(4) == 0};
        size_t count = draw_below(COUNT(nodes) + 1);
        int64_t most_room = -1;
        for (size_t i = 0; i < count; i++) {
            nodes[i] = (struct candidate){"n",
                                          draw_below(8) ? "" : "low",
                                          draw_below(9),
                                          draw_below(20),
                                          draw_below(12),
                                          3,
                                          draw_below(4),
                                          draw_below(2)};
            if (fits(&nodes[i], demand))
                most_room = MAX(most_room, nodes[i].capacity_mib - nodes[i].used_mib);
        }
        struct error err;
        int chosen = placement_choose(nodes, count, demand, &err);
        if (most_room < 0) {
            assert_true(chosen == ERR_CAPACITY_UNAVAILABLE ||
                        (chosen == ERR_FAILED_PRECONDITION && demand.require_kvm));
        } else {
            assert_true(chosen >= 0 && fits(&nodes[chosen], demand));
            assert_int_equal(nodes[chosen].capacity_mib - nodes[chosen].used_mib, most_room);
        }
    }
}

static void every_error_code_crosses_the_wire_unchanged(void **unused) {
    for (unsigned i = 0; i < berth__code__descriptor.n_values; i++) {
        Berth__Error wire = BERTH__ERROR__INIT;
        wire.code = berth__code__descriptor.values[i].value;
        struct error err;
        assert_true(error_from_wire(&err, &wire) < 0);
        assert_int_equal(wire_error(&err).code, wire.code);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_state_can_be_deleted_and_none_comes_back),
        cmocka_unit_test(a_request_leads_to_the_state_that_it_asks_for),
        cmocka_unit_test(reports_that_are_late_or_from_another_run_change_no_state),
        cmocka_unit_test(placement_takes_the_roomiest_node_that_fits),
        cmocka_unit_test(every_error_code_crosses_the_wire_unchanged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
