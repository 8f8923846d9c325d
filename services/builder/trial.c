#include "trial.h"

#include "base/clock.h"
#include "base/fs.h"
#include "channel/message.h"
#include "client/events.h"
#include "crypto/crypto.h"
#include "model/process_id.h"
#include "model/wire_error.h"
#include "report.h"
#include "stage.h"

/* Without a ready check, a start command that still runs has started once its sandbox has been idle a while.
 */
enum {
    LOOK_MS = 250,
    IDLE_CPU_MS = 25,
    IDLE_LOOKS = 12,
    WATCH_MAX_MS = 30000,
    TAIL_BYTES = 300
};

struct tail {
    char text[TAIL_BYTES + 1];
    size_t size;
};

static int on_event(void *arg, const json_t *event, struct error *err) {
    struct tail *tail = arg;
    const char *encoded = json_member_text(event, "data_base64");
    AUTO_BYTES struct bytes output = {0};
    if (base64_decode(encoded, strlen(encoded), &output) && output.size > 0) {
        report_output(output.data, output.size);
        size_t added = MIN(output.size, TAIL_BYTES), kept = MIN(tail->size, TAIL_BYTES - added);
        memmove(tail->text, tail->text + tail->size - kept, kept);
        memcpy(tail->text + kept, output.data + output.size - added, added);
        tail->text[tail->size = kept + added] = '\0';
    }
    return streq(json_member_text(event, "type"), "closed") ? EVENTS_ENOUGH : 0;
}

/* All of its output goes into the log. */
static int explain_failure(const char *process_id, int64_t code, struct error *err) {
    struct tail tail = {0};
    (void)events_follow(PATH("/v1/sessions/%s/events", process_id), on_event, &tail, &(struct error){0});
    const char *text = text_trim(tail.text);
    return error_set(err, ERR_OPERATION_FAILED, "its start command exited with %jd%s%s", (intmax_t)code,
                     *text ? "; the output ends: " : "", text);
}

/* 1 while it runs, 0 if it has succeeded. One that exits with 0 may have left a server behind. */
static int look(const char *sandbox_id, struct error *err) {
    /* A new sandbox is in its first epoch. */
    struct id id = process_id_make(sandbox_id, GUEST_START_ID, 0);
    AUTO_JSON json_t *process = NULL;
    if (api("GET", PATH("/v1/sandboxes/%s/processes/%s", sandbox_id, id.text), NULL, &process, err) < 0)
        return error_wrap(err, "cannot look at its start command");
    if (streq(json_member_text(process, "state"), "running"))
        return 1;
    int64_t code = json_member_int(process, "exit_code");
    return code ? explain_failure(id.text, code, err) : 0;
}

static int watch(const char *sandbox_id, struct error *err) {
    int64_t deadline = clock_monotonic_ms() + WATCH_MAX_MS, cpu_ms = 0;
    int r = look(sandbox_id, err);
    for (int idle = 0; r > 0 && idle < IDLE_LOOKS && clock_monotonic_ms() < deadline;) {
        (void)usleep(LOOK_MS * 1000);
        AUTO_JSON json_t *stats = NULL;
        if (api("GET", PATH("/v1/sandboxes/%s/stats", sandbox_id), NULL, &stats, err) < 0)
            return err->code;
        int64_t before = TAKE_AS(cpu_ms, json_member_int(json_object_get(stats, "cpu"), "used_ms"));
        idle = cpu_ms - before < IDLE_CPU_MS ? idle + 1 : 0;
        r = look(sandbox_id, err);
    }
    return r;
}

static bool has_words(const json_t *config, const char *key) {
    return json_array_size(json_object_get(config, key)) > 0;
}

int trial_run(const char *digest, const json_t *config, struct error *err) {
    struct id sandbox = {0};
    report_step("starting the template");
    int r = sandbox_create(json_pack("{ss}", "template", digest), &sandbox, err);
    bool is_checked = has_words(config, "ready_command") || json_member_int(config, "ready_port");
    /* A ready check may also pass without it, as one that only sleeps does. */
    if (r == 0 && (has_words(config, "entrypoint") || has_words(config, "command")))
        r = is_checked ? look(sandbox.text, err) : watch(sandbox.text, err);
    sandbox_delete(&sandbox);
    return MIN(r, 0);
}
