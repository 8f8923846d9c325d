#include "turns.h"

#include <pthread.h>
#include <utlist.h>

#include "base/text.h"

struct turn {
    char *name;
    struct turn *prev, *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static struct turn *turns;

static bool is_taken(const char *name) {
    struct turn *turn;
    DL_FOREACH (turns, turn)
        if (streq(turn->name, name))
            return true;
    return false;
}

static struct turn *take(const char *name, bool patient) {
    struct turn *turn = NULL;
    pthread_mutex_lock(&lock);
    while (patient && is_taken(name))
        pthread_cond_wait(&ended, &lock);
    if (!is_taken(name)) {
        turn = NEW(struct turn);
        turn->name = xstrdup(name);
        DL_APPEND(turns, turn);
    }
    pthread_mutex_unlock(&lock);
    return turn;
}

struct turn *turn_take(const char *name) {
    return take(name, true);
}

struct turn *turn_try(const char *name) {
    return take(name, false);
}

void turn_end(struct turn *turn) {
    pthread_mutex_lock(&lock);
    DL_DELETE(turns, turn);
    pthread_cond_broadcast(&ended);
    pthread_mutex_unlock(&lock);
    free(turn->name);
    free(turn);
}
