/* The transition table, placement, verdicts on reports, retention, policies, rates and inventories. */
#include "test.h"

#include "base/clock.h"
#include "model/policy.h"
#include "model/pulse.h"
#include "model/rate.h"
#include "model/spec.h"
#include "model/wire_error.h"
#include "services/node/retention.h"
#include "services/node/shares.h"
#include "services/scheduler/placement.h"
#include "services/scheduler/verdict.h"

#define S STATE

static void every_state_can_be_deleted_and_none_comes_back(void **unused) {
    for (Berth__State state = S(CREATING); state <= S(DELETED); state++) {
        assert_int_equal(state_from_name(STATE_NAME(state)), state);
        Berth__State next = lifecycle_next(state, TRIGGER_DELETE);
        assert_int_equal(next == S(DELETING) ? lifecycle_next(next, TRIGGER_DONE) : next, S(DELETED));
    }
    for (enum trigger trigger = 0; trigger < TRIGGER_COUNT; trigger++)
        for (Berth__State state = S(DELETING); state <= S(DELETED); state++)
            assert_false(lifecycle_holds_vm(lifecycle_next(state, trigger)));
    assert_int_equal(lifecycle_next((Berth__State)99, TRIGGER_DELETE), S(UNKNOWN));
}

static void a_request_leads_to_the_state_that_it_asks_for(void **unused) {
    static const Berth__State GOALS[] = {[TRIGGER_PAUSE] = S(PAUSED),
                                         [TRIGGER_SUSPEND] = S(SUSPENDED),
                                         [TRIGGER_STOP] = S(STOPPED),
                                         [TRIGGER_WAKE] = S(RUNNING),
                                         [TRIGGER_DELETE] = S(DELETED)};
    for (enum trigger trigger = 0; trigger < COUNT(GOALS); trigger++) {
        assert_int_equal(lifecycle_next(GOALS[trigger], trigger), GOALS[trigger]);
        for (Berth__State state = S(CREATING); state <= S(DELETED); state++) {
            Berth__State next = lifecycle_next(state, trigger);
            if (next != S(UNKNOWN) && next != state)
                assert_int_equal(lifecycle_next(next, TRIGGER_DONE) ?: next, GOALS[trigger]);
        }
    }
}

static void only_a_report_of_the_current_step_changes_the_record(void **unused) {
    for (int round = 0; round < 100000; round++) {
        struct recorded recorded = {{1 + draw_below(S(DELETED)), draw_below(3), draw_below(3)},
                                    draw_below(4),
                                    draw_below(2),
                                    draw_below(2)};
        static const Berth__State REPORTED[] = {S(RUNNING), S(PAUSED), S(FAILED), S(DELETED)};
        struct standing record = recorded.standing,
                        reported = {REPORTED[draw_below(4)], draw_below(3), draw_below(3)};
        enum verdict verdict = verdict_on_report(recorded, reported);
        if (verdict == VERDICT_ANSWER || verdict == VERDICT_NEWS)
            assert_true(recorded.is_here && reported.generation == record.generation &&
                        reported.step == record.step);
        if (recorded.is_here && lifecycle_holds_vm(record.state) && reported.state != S(DELETED) &&
            reported.generation > record.generation)
            assert_int_equal(verdict, VERDICT_AHEAD);
        /* What the record counts on is never evicted, whatever its node says of it. */
        if (recorded.is_here && (lifecycle_holds_vm(record.state) ||
                                 (record.state == S(FAILED) && recorded.keeps_disk &&
                                  reported.generation <= record.generation && reported.step <= record.step)))
            assert_int_not_equal(verdict, VERDICT_UNWANTED);
        if (!recorded.is_here || record.state == S(SUSPENDED) || record.state == S(STOPPED) ||
            record.state == S(DELETED))
            assert_int_equal(verdict, reported.state == S(DELETED) ? VERDICT_NOTHING : VERDICT_UNWANTED);
    }
    struct recorded deleting = {{S(DELETING), 1, 2}, true, true};
    assert_int_equal(verdict_on_report(deleting, (struct standing){S(RUNNING), 1, 2}), VERDICT_NOTHING);
    assert_int_equal(verdict_on_report(deleting, (struct standing){S(DELETED), 1, 2}), VERDICT_ANSWER);
    assert_int_equal(
        verdict_on_report((struct recorded){{S(RUNNING), 1, 2}, true}, (struct standing){S(FAILED), 1, 2}),
        VERDICT_NEWS);
}

static void retention_is_bounded_and_reaches_far_back(void **unused) {
    enum {
        INTERVAL = 300,
        PER_TIER = 4,
        MOST = (RETENTION_TIERS + 1) * PER_TIER
    };
    for (int round = 0; round < 50; round++) {
        int64_t times[MOST + 1], now = (int64_t)draw_below(1 << 30), began = now + INTERVAL;
        size_t count = 0;
        bool rests = round % 2, keep[MOST + 1];
        for (int taken = 0; taken < 2000; taken++) {
            now += INTERVAL * (rests && draw_below(10) == 0 ? 1 + (int64_t)draw_below(1000) : 1);
            times[count++] = now;
            retention_choose(times, count, INTERVAL, PER_TIER, keep);
            size_t kept = 0;
            for (size_t i = 0; i < count; i++) {
                assert_true(keep[i] || count - i > PER_TIER);
                times[kept] = times[i];
                kept += keep[i];
            }
            assert_in_range(count = kept, 1, MOST);
            /* The last tier's periods are 216 intervals. */
            assert_true(rests || now - times[0] >= MIN(now - began, (PER_TIER - 1) * 216 * INTERVAL));
        }
    }
}

static void a_policy_changes_only_where_it_is_told(void **unused) {
    Berth__Policy first =
        policy_over(NULL, &(Berth__Policy){.idle_timeout_ms = NEVER, .on_crash = RECOVERY(RESUME)});
    Berth__Policy second = policy_over(&first, &(Berth__Policy){.auto_wake = TOGGLE(OFF)});
    assert_true(second.idle_timeout_ms == NEVER && second.on_crash == RECOVERY(RESUME) &&
                second.auto_wake == TOGGLE(OFF));
    assert_true(first.auto_wake == TOGGLE(ON) && second.idle_action == FATE(SUSPEND) &&
                second.disk_interval_ms == 5 * MINUTE_MS);
    struct error err;
    assert_int_equal(policy_check(&second, &err), 0);
    assert_int_equal(policy_check(&(Berth__Policy){.full_interval_ms = 999}, &err), -EINVAL);
    assert_mentions(err.message, "full_interval");
    for (int round = 0; round < 10000; round++) {
        int64_t ms = (int64_t)draw_below(3000) * (int64_t[]){1, SECOND_MS, HOUR_MS, DAY_MS}[draw_below(4)],
                parsed;
        assert_true(duration_parse(duration_format(ms).text, &parsed) && parsed == ms);
    }
}

static bool fits(const struct candidate *node, struct demand demand) {
    return !*node->pressure && (node->kvm || !demand.require_kvm) && demand.memory_mib <= node->memory_mib &&
           node->used_mib + demand.memory_mib <= node->capacity_mib &&
           node->used_sandboxes < node->max_sandboxes &&
           (!demand.platform || streq(demand.platform, node->platform)) &&
           (!demand.only_there || streq(demand.node_id, node->id));
}

static void placement_prefers_a_warm_vm_then_the_snapshot_then_the_template_then_room(void **unused) {
    static const char *const NAMES[] = {"a", "b", "c", "d", "e", "f", "g", "h"};
    static const char *const PLATFORMS[] = {"qemu/1 version=10.0 linux=0.0 features="
                                            "000000000000000000000000000000000000000000000000",
                                            "qemu/1 version=7.2 linux=0.0 features="
                                            "000000000000000000000000000000000000000000000000"};
    for (int round = 0; round < 50000; round++) {
        struct candidate nodes[4];
        struct demand demand = {1 + (int64_t)draw_below(6), draw_below(4) == 0,
                                draw_below(3) ? NULL : PLATFORMS[0], NAMES[draw_below(8)],
                                draw_below(8) == 0};
        size_t count = draw_below(COUNT(nodes) + 1);
        int64_t best = -1, scores[COUNT(nodes)] = {0};
        for (size_t i = 0; i < count; i++) {
            nodes[i] = (struct candidate){NAMES[i],          draw_below(8) ? "" : "low",
                                          draw_below(9),     draw_below(20),
                                          draw_below(12),    3,
                                          draw_below(4),     PLATFORMS[draw_below(2)],
                                          draw_below(2),     draw_below(4) == 0,
                                          draw_below(3) == 0};
            scores[i] = (nodes[i].warm                     ? 300
                         : streq(NAMES[i], demand.node_id) ? 200
                         : nodes[i].has_template           ? 100
                                                           : 0) +
                        nodes[i].capacity_mib - nodes[i].used_mib;
            if (fits(&nodes[i], demand))
                best = MAX(best, scores[i]);
        }
        struct error err;
        int chosen = placement_choose(nodes, count, demand, &err);
        if (best < 0) {
            assert_true(chosen == ERR_CAPACITY_UNAVAILABLE ||
                        (chosen == ERR_FAILED_PRECONDITION && (demand.require_kvm || demand.platform)));
        } else {
            assert_true(chosen >= 0 && fits(&nodes[chosen], demand));
            assert_int_equal(scores[chosen], best);
        }
    }
}

static void a_node_that_is_late_is_the_last_choice(void **unused) {
    struct candidate nodes[] = {{"late", "", 8, 8, 0, 8, 0, "", .warm = true, .late = true},
                                {"busy", "", 8, 8, 7, 8, 7, ""}};
    struct error err;
    assert_int_equal(placement_choose(nodes, 2, (struct demand){1}, &err), 1);
    assert_int_equal(placement_choose(nodes, 2, (struct demand){2}, &err), 0);
}

static void a_rate_limit_allows_its_rate_and_one_second_s_burst(void **unused) {
    for (int round = 0; round < 500; round++) {
        struct rate rate = {0};
        int64_t limit = 1 + (int64_t)draw_below(200), began = 1 + (int64_t)draw_below(1 << 30), now = began,
                passed = 0;
        for (; rate_take(&rate, limit, now) == 0; passed++)
            continue;
        assert_int_equal(passed, limit);
        for (int i = 0; i < 1000; i++) {
            now += (int64_t)draw_below(2000000 / limit);
            int64_t wait = rate_take(&rate, limit, now);
            assert_in_range(wait, 0, 1000000);
            if (wait && draw_below(2))
                assert_int_equal(wait = rate_take(&rate, limit, now += wait), 0);
            passed += wait == 0;
            assert_true(passed <= limit + (now - began) / (1000000 / limit) + 1);
        }
    }
}

static void an_inventory_follows_every_doubt_and_rest_costs_none(void **unused) {
    struct pulse pulse = {0};
    int sent = 0;
    for (int beat = 0; beat < 3600; beat++) {
        bool has_inventory = pulse_beat(&pulse);
        pulse_answered(&pulse, has_inventory);
        sent += has_inventory;
    }
    assert_int_equal(sent, 2);
    /* Beats since the oldest change or disagreement that no inventory has followed; -1 if there is none. */
    for (int beat = 0, doubt = -1; beat < 100000; beat++) {
        bool broke = draw_below(100) == 0;
        if (broke)
            pulse_broken(&pulse);
        bool has_inventory = pulse_beat(&pulse), agrees = draw_below(2), changed = draw_below(40) == 0;
        assert_true(has_inventory || (!broke && doubt < 15));
        if (changed)
            pulse_changed(&pulse);
        pulse_answered(&pulse, has_inventory && agrees);
        doubt = !has_inventory && doubt >= 0 ? doubt + 1 : changed || (has_inventory && !agrees) ? 0 : -1;
    }
}

static void pools_share_their_budget_fairly_and_those_that_are_set_come_first(void **unused) {
    for (int round = 0; round < 20000; round++) {
        struct share shares[5], *list[COUNT(shares)];
        int64_t budget = (int64_t)draw_below(40), left = budget, left_by_set = budget;
        for (size_t i = 0; i < COUNT(shares); i++)
            *(list[i] = &shares[i]) =
                (struct share){1 + (int64_t)draw_below(4), draw_below(2) ? 0 : (int64_t)draw_below(6),
                               (int64_t)draw_below(40)};
        shares_divide(list, COUNT(list), budget);
        for (size_t i = 0; i < COUNT(shares); i++) {
            left -= shares[i].granted * shares[i].memory_mib;
            left_by_set -= shares[i].planned ? shares[i].granted * shares[i].memory_mib : 0;
        }
        assert_true(left >= 0);
        for (const struct share *share = shares; share < shares + COUNT(shares); share++) {
            int64_t wish = share->planned ?: MIN(share->creates / 3, 8);
            assert_true(share->granted == wish ||
                        (share->granted < wish && share->memory_mib > (share->planned ? left_by_set : left)));
            for (const struct share *other = shares; share->granted < wish && other < shares + COUNT(shares);
                 other++)
                if (!other->planned == !share->planned && other->memory_mib >= share->memory_mib)
                    assert_true(other->granted <= share->granted + 1);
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

static void a_template_is_deleted_only_by_name(void **unused) {
    Berth__DeleteTemplate action = BERTH__DELETE_TEMPLATE__INIT;
    Berth__Command command = BERTH__COMMAND__INIT;
    command.action_case = BERTH__COMMAND__ACTION_DELETE_TEMPLATE;
    command.delete_template = &action;
    struct error err;
    assert_int_equal(command_check(&command, &err), ERR_INVALID_REQUEST);
    action.template_ = "base";
    assert_int_equal(command_check(&command, &err), 0);
}

static void no_text_of_a_command_may_be_other_than_utf8(void **unused) {
    Berth__Pair pair = BERTH__PAIR__INIT;
    pair.key = "A";
    Berth__Environment env = BERTH__ENVIRONMENT__INIT;
    env.variables = &(Berth__Pair *){&pair};
    env.n_variables = 1;
    Berth__TemplateConfig config = BERTH__TEMPLATE_CONFIG__INIT;
    config.env = &env;
    Berth__PutTemplate put = BERTH__PUT_TEMPLATE__INIT;
    put.snapshot_id = "snap_1";
    put.config = &config;
    Berth__Command command = BERTH__COMMAND__INIT;
    command.action_case = BERTH__COMMAND__ACTION_PUT_TEMPLATE;
    command.put_template = &put;
    struct error err;
    assert_int_equal(command_check(&command, &err), 0);
    pair.value = "\xff";
    assert_int_equal(command_check(&command, &err), ERR_INVALID_REQUEST);
    assert_string_equal(err.message, "value is not UTF-8");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_state_can_be_deleted_and_none_comes_back),
        cmocka_unit_test(a_request_leads_to_the_state_that_it_asks_for),
        cmocka_unit_test(only_a_report_of_the_current_step_changes_the_record),
        cmocka_unit_test(retention_is_bounded_and_reaches_far_back),
        cmocka_unit_test(a_policy_changes_only_where_it_is_told),
        cmocka_unit_test(placement_prefers_a_warm_vm_then_the_snapshot_then_the_template_then_room),
        cmocka_unit_test(a_node_that_is_late_is_the_last_choice),
        cmocka_unit_test(a_rate_limit_allows_its_rate_and_one_second_s_burst),
        cmocka_unit_test(an_inventory_follows_every_doubt_and_rest_costs_none),
        cmocka_unit_test(pools_share_their_budget_fairly_and_those_that_are_set_come_first),
        cmocka_unit_test(every_error_code_crosses_the_wire_unchanged),
        cmocka_unit_test(a_template_is_deleted_only_by_name),
        cmocka_unit_test(no_text_of_a_command_may_be_other_than_utf8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
