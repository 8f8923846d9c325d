#include "turns.h"

#include <unistd.h>
#include <utlist.h>

enum {
    /* A snapshot's guest is its owner's, and may never answer. It then goes on, but holds up no other. */
    LOAD_TURN_MS = 1000
};

static struct line {
    long per_core;
    struct turn *running, *waiting;
} lines[] = {[TURN_BOOT] = {1}, [TURN_LOAD] = {2}};

static void join(struct turn *turn, struct turn **list) {
    turn->list = list;
    DL_APPEND(*list, turn);
}

static void on_overdue(void *turn) {
    turn_end(turn);
}

static void admit(struct line *line) {
    struct turn *turn;
    long count;
    DL_COUNT(line->running, turn, count);
    for (; (turn = line->waiting) && count < line->per_core * sysconf(_SC_NPROCESSORS_ONLN); count++) {
        DL_DELETE(line->waiting, turn);
        join(turn, &line->running);
        if (turn->kind == TURN_LOAD)
            watch_after(&turn->overdue, LOAD_TURN_MS, on_overdue, turn);
        turn->start(turn->ctx);
    }
}

void turn_take(struct turn *turn, enum turn_kind kind, task_fn *start, void *ctx) {
    *turn = (struct turn){kind, start, ctx};
    join(turn, &lines[kind].waiting);
    admit(&lines[kind]);
}

void turn_end(struct turn *turn) {
    struct turn **list = TAKE(turn->list);
    if (!list)
        return;
    watch_stop(&turn->overdue);
    DL_DELETE(*list, turn);
    admit(&lines[turn->kind]);
}
