#include "consumers.h"

#include "base/text.h"
#include "bus/bus.h"
#include "subjects.h"
#include "topology.h"
#include "json/json.h"

enum {
    REQUEST_MAX = 8192,
    ANSWER_MS = 5000,
    OPEN_MAX = 256
};

/* The server checks the name and the filter against the subject, which the team's permissions fix. */
static const char *const PASSED[] = {
    "name",       "durable_name", "filter_subject", "deliver_policy",  "opt_start_seq", "opt_start_time",
    "ack_policy", "ack_wait",     "max_deliver",    "max_ack_pending", "replay_policy", "inactive_threshold"};

static int open_count;

static void on_answer(void *arg, const struct bus_message *answer, const struct error *err) {
    AUTO_FREE char *reply = arg;
    open_count--;
    if (answer)
        bus_store(reply, (struct bytes){(uint8_t *)answer->data, answer->size}, NULL, NULL);
}

static void dispatch_team(void *ctx, const struct bus_message *message) {
    if (message->size > REQUEST_MAX || open_count >= OPEN_MAX ||
        !skip_prefix(message->reply, SUBJECT_OTHER_ACCOUNT))
        return;
    AUTO_JSON json_t *asked = json_loadb(message->data, message->size, 0, NULL);
    json_t *config = json_object();
    for (size_t i = 0; i < COUNT(PASSED); i++)
        (void)json_object_set(config, PASSED[i],
                              json_object_get(json_object_get(asked, "config"), PASSED[i]));
    AUTO_JSON json_t *request = json_pack("{ss so}", "stream_name", STREAM_EVENTS, "config", config);
    AUTO_FREE char *text = json_line(request);
    open_count++;
    bus_request_bytes(SUBJECT("$JS.API%s", message->subject + strlen(SUBJECT_TEAM_API)),
                      (struct bytes){(uint8_t *)text, strlen(text)}, ANSWER_MS, on_answer,
                      xstrdup(message->reply));
}

int consumers_listen(struct error *err) {
    return bus_subscribe(SUBJECT(SUBJECT_TEAM_CONSUMER, "*", "*"), SCHEDULER_GROUP, dispatch_team, NULL, err);
}
