#include "pulls.h"

#include "base/clock.h"
#include "build_record.h"
#include "build_run.h"
#include "builds.h"
#include "db/template.h"
#include "e2b/netconfig.h"
#include "e2b/settings.h"
#include "page.h"
#include "settings/settings.h"
#include "stopping.h"
#include "json/template.h"

enum {
    /* A nudge may be lost. */
    LOOK_MS = 1000,
    BEGIN_MAX_MS = 120000,
    FINISH_MAX_MS = 600000
};

struct wait {
    const char *name;
    enum pull_policy policy;
    bool to_the_end;
    pull_fn *then;
    int64_t deadline;
    struct pull pull;
    /* Why there is no such template; its code is 0 if the image has been pulled before. */
    struct error missing;
    /* The build is this call's own. */
    bool started, has_retried;
    bool with_worker, nudged;

    /* From the build's row. */
    bool has_step;
    struct error failure;
};

static int refuse(const struct wait *wait, const struct error *cause, struct error *err) {
    /*
     * A registry that is busy or broken has not said whether it has the image. Nor has one that cannot be
     * reached, but on a host without a network that is what every mistyped template comes to.
     */
    bool is_unreached = cause->code == ERR_SERVICE_UNAVAILABLE || cause->code == ERR_INTERNAL;
    if (!wait->missing.code || cause->code == ERR_RATE_LIMITED || cause->code == ERR_OPERATION_FAILED ||
        !*wait->pull.image || (is_unreached && strchr(wait->name, '/'))) {
        *err = *cause;
        return error_wrap(err, "cannot get %.140s", wait->name);
    }
    return error_set(err, ERR_NOT_FOUND, "%s. As an image: %s", wait->missing.message, cause->message);
}

static void claim_build(struct db *db, const struct call *call, struct wait *wait) {
    struct id own = id_new(BUILD_ID_PREFIX);
    /* The update changes nothing. It is there so that a row that exists is returned. */
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "INSERT INTO builds (id, organization_id, project_id, name, shared, due_at) VALUES ($1, $2, $3, $4, true, now() + " BUILD_SILENCE
        ")"
        " ON CONFLICT (project_id, name) WHERE shared AND state = 'running' DO UPDATE SET shared = true RETURNING id",
        DB_TEXT(own.text), DB_TEXT(call->organization_id.text), DB_TEXT(call->project_id.text),
        DB_TEXT(*wait->pull.image ? wait->pull.image : INTERPRETER_TEMPLATE));
    wait->pull.build_id = id_from(row_text(FIRST_ROW(rows), "id"));
    wait->started = streq(wait->pull.build_id.text, own.text);
}

static int look_up(struct db *db, struct call *call, struct error *err) {
    struct wait *wait = call->state;
    struct owner owner = {call->organization_id.text, call->project_id.text};
    struct release release;
    struct image_name image;
    struct error cause;
    wait->pull = (struct pull){0};
    wait->missing.code = 0;
    int r = release_find(db, owner, wait->name, &release, &wait->missing);
    if (r == 0)
        FORMAT(wait->pull.image, "%s", release.image);
    if (r == 0 && (!*release.image || wait->policy != PULL_ALWAYS))
        return 0;
    if (r < 0 && (r != ERR_NOT_FOUND || wait->policy == PULL_NEVER || digest_valid(wait->name)))
        return (*err = wait->missing).code;
    if (r < 0 && is_interpreter_template(wait->name)) {
        claim_build(db, call, wait);
        return 0;
    }
    if (image_for_name(db, owner.organization_id, wait->name, &image, &cause) < 0)
        return error_set(err, ERR_NOT_FOUND, "%s. It is not pulled: %s", wait->missing.message,
                         cause.message);
    FORMAT(wait->pull.image, "%s", image.text);
    if (!setting_bool("build.pulls"))
        return refuse(wait, &(struct error){ERR_FORBIDDEN, "the operator has turned pulls off"}, err);
    claim_build(db, call, wait);
    return 0;
}

static void hand_over(struct call *call) {
    struct wait wait = *(struct wait *)call->state;
    watch_stop(&call->timer);
    waiter_stop(&call->waiter);
    call_drop_state(call);
    wait.then(call, &wait.pull);
}

static int read_build(struct db *db, struct call *call, struct error *err) {
    struct wait *wait = call->state;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT state, step, coalesce(error_code, 'operation_failed') AS error_code, error_message, retry_after_s FROM builds WHERE id = $1",
        DB_TEXT(wait->pull.build_id.text));
    struct row row = FIRST_ROW(rows);
    wait->pull.in_progress = streq(row_text(row, "state"), "running");
    wait->has_step = *row_text(row, "step");
    call->retry_after_s = row_int(row, "retry_after_s");
    wait->failure.code = 0;
    if (!row_is_null(row, "error_message"))
        error_of_code(&wait->failure, row_text(row, "error_code"), row_text(row, "error_message"));
    return 0;
}

static call_fn on_looked_up;

static void on_failed(struct call *call, struct wait *wait) {
    struct error err;
    /* Another caller's pull went without this one's login. */
    if (!wait->started && wait->failure.code == ERR_FORBIDDEN &&
        json_array_size(json_object_get(call->body, "registries")) && !TAKE_AS(wait->has_retried, true)) {
        waiter_stop(&call->waiter);
        call_db(call, look_up, on_looked_up);
        return;
    }
    /* Past its first step, the image is known to exist. */
    if (wait->has_step)
        wait->missing.code = 0;
    (void)refuse(wait, &wait->failure, &err);
    if (!wait->has_step && (err.code == ERR_OPERATION_FAILED || err.code == ERR_INTERNAL))
        err.code = ERR_SERVICE_UNAVAILABLE;
    call_fail(call, &err);
}

static void look_at_build(void *arg);

static void on_build_read(struct call *call) {
    struct wait *wait = call->state;
    wait->with_worker = false;
    if (http_client_gone(call->http))
        call_end(call);
    else if (wait->failure.code)
        on_failed(call, wait);
    else if (!wait->pull.in_progress || (wait->has_step && !wait->to_the_end))
        hand_over(call);
    else if (clock_monotonic_ms() > wait->deadline || stopping_is_near())
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "%.140s is not there yet; follow the build %s", wait->name,
                   wait->pull.build_id.text);
    else
        watch_after(&call->timer, TAKE_AS(wait->nudged, false) ? 0 : LOOK_MS, look_at_build, call);
}

static void look_at_build(void *arg) {
    struct call *call = arg;
    struct wait *wait = call->state;
    watch_stop(&call->timer);
    wait->nudged = TAKE_AS(wait->with_worker, true);
    if (!wait->nudged)
        call_db(call, read_build, on_build_read);
}

static void on_nudge(void *call, const Berth__Event *event) {
    look_at_build(call);
}

static json_t *build_options(const struct call *call, const struct pull *pull) {
    json_t *options = *pull->image ? json_pack("{ss}", "image", pull->image)
                                   : json_pack("{ss ss s{si} s{si ss} so}", "name", INTERPRETER_TEMPLATE,
                                               "recipe", INTERPRETER_TEMPLATE, "resources", "memory_mib",
                                               1024, "config", "ready_port", INTERPRETER_PORT,
                                               "ready_timeout", "5m", "network_policy", default_policy());
    (void)json_object_update_new(
        options, json_pack("{sO* sO*}", "registries", json_object_get(call->body, "registries"),
                           "queue_timeout", json_object_get(call->body, "queue_timeout")));
    return options;
}

static void on_looked_up(struct call *call) {
    struct wait *wait = call->state;
    const struct id *build_id = &wait->pull.build_id;
    if (!*build_id->text) {
        hand_over(call);
        return;
    }
    if (wait->started)
        build_run_shared(call, build_id, build_options(call, &wait->pull));
    waiter_start(&call->waiter, build_id->text, on_nudge, call);
    look_at_build(call);
}

static void start(struct call *call, struct wait wait) {
    wait.deadline = clock_monotonic_ms() + (wait.to_the_end ? FINISH_MAX_MS : BEGIN_MAX_MS);
    *(struct wait *)call_state(call, sizeof wait, NULL) = wait;
    call_db(call, look_up, on_looked_up);
}

void pull_begin(struct call *call, const char *name, enum pull_policy policy, pull_fn *then) {
    start(call, (struct wait){name, policy, .then = then});
}

void pull_finish(struct call *call, const char *name, pull_fn *then) {
    start(call, (struct wait){name, PULL_MISSING, true, then});
}

/* ---- Routes ---- */

static void answer_pull(struct call *call, struct pull *pull) {
    if (*pull->build_id.text)
        build_answer(call, &pull->build_id, 202);
    else
        call_failf(call, ERR_CONFLICT, "\"%.140s\" is a template; for the image, put its registry before it",
                   json_member_text(call->body, "image"));
}

void serve_pull(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "image registries queue_timeout", &err);
    field_require(&fields, "image");
    const char *name = field_text(&fields, "image", IMAGE_NAME_MAX);
    field_check_registries(&fields);
    (void)field_duration(&fields, "queue_timeout");
    if (err.code < 0)
        call_fail(call, &err);
    else
        pull_begin(call, name, PULL_ALWAYS, answer_pull);
}

static json_t *image_json(struct row row) {
    return json_pack("{ss ss ss so}", "name", row_text(row, "name"), "image_digest",
                     row_text(row, "image_digest"), "digest", row_text(row, "digest"), "pulled_at",
                     json_time(row_int(row, "pulled_at")));
}

static int select_images(struct db *db, struct call *call, struct error *err) {
    struct page page;
    if (page_read(call, "", NULL, &page, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows =
        db_query(db,
                 "SELECT position, name, image_digest, digest, micros(pulled_at) AS pulled_at FROM images"
                 " WHERE project_id = $1 AND position < $2 ORDER BY position DESC LIMIT $3",
                 DB_TEXT(call->project_id.text), DB_INT(page.cursor), DB_INT(page.limit + 1));
    call->result = page_of_rows(rows, page.limit, image_json);
    (void)json_object_set_new(call->result, "default_registry",
                              json_text(setting_text("build.default_registry")));
    return 0;
}

void serve_list_images(struct call *call) {
    call_db(call, select_images, call_answer_result);
}
