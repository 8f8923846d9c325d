#include "events.h"

#include <uthash.h>
#include <utlist.h>

#include "base/id.h"
#include "bus/bus.h"
#include "channel/message.h"
#include "subjects.h"

struct topic {
    struct id id;
    struct waiter *waiters;
    UT_hash_handle hh;
};

static struct topic *topics;

static struct topic *find(const char *id) {
    struct topic *topic;
    HASH_FIND_STR(topics, id, topic);
    return topic;
}

void waiter_start(struct waiter *waiter, const char *id, event_fn *fn, void *ctx) {
    waiter_stop(waiter);
    struct topic *topic = find(id);
    if (!topic) {
        topic = NEW(struct topic);
        topic->id = id_from(id);
        HASH_ADD_STR(topics, id.text, topic);
    }
    *waiter = (struct waiter){.topic = topic, .fn = fn, .ctx = ctx};
    DL_APPEND(topic->waiters, waiter);
}

void waiter_stop(struct waiter *waiter) {
    struct topic *topic = TAKE(waiter->topic);
    if (!topic)
        return;
    DL_DELETE(topic->waiters, waiter);
    if (!topic->waiters) {
        HASH_DEL(topics, topic);
        free(topic);
    }
}

static void deliver(const char *id, const Berth__Event *event) {
    struct topic *topic = find(id);
    struct waiter *waiter, *next;
    DL_FOREACH_SAFE (topic ? topic->waiters : NULL, waiter, next)
        waiter->fn(waiter->ctx, event);
}

static void on_event(void *ctx, const struct bus_message *message) {
    AUTO_PB Berth__Event *event =
        topics ? pb_unpack(&berth__event__descriptor, message->data, message->size) : NULL;
    if (event && event->operation)
        deliver(event->operation->id, event);
    if (event) {
        deliver(event->sandbox_id, event);
        deliver(event->project_id, event);
    }
}

void events_nudge(const char *id) {
    (void)bus_publish(SUBJECT(SUBJECT_NUDGE, id), NULL, &PB_EMPTY->base);
}

static void on_nudge(void *ctx, const struct bus_message *message) {
    deliver(subject_tail(message->subject), &(Berth__Event)BERTH__EVENT__INIT);
}

int events_listen(struct error *err) {
    return bus_subscribe(SUBJECT(SUBJECT_EVENT, "*", "*"), NULL, on_event, NULL, err)
               ?: bus_subscribe(SUBJECT(SUBJECT_NUDGE, "*"), NULL, on_nudge, NULL, err);
}
