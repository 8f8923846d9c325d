/*
 * berth-builder: one build of a template, as straight-line code. An edge starts it, and it is a client of
 * that edge with its caller's key: every step runs in an ordinary sandbox.
 */
#include <sys/resource.h>

#include "base/fs.h"
#include "client/client.h"
#include "e2b.h"
#include "image.h"
#include "order.h"
#include "outside.h"
#include "pull.h"
#include "recipe.h"
#include "report.h"
#include "service/service.h"
#include "trial.h"

#define MEMORY_MAX (2048 * MIB)

/* `passing` is set to a snapshot that only this build needs. */
static int make_disk(const struct dockerfile *dockerfile, struct stage *stage, struct id *passing,
                     struct error *err) {
    if (dockerfile->count)
        return recipe_build(dockerfile, stage, err);
    if (order_value("e2b"))
        return e2b_build(stage, err);
    const char *source = json_string_value(order_value("from") ?: order_value("sandbox_id") ?: order_value("snapshot_id"));
    report_step("reading %s", source ?: "the archive");
    if (!source)
        return image_from_archive(stage, order.files, err);
    if (order_value("from"))
        return stage_from_name(stage, source, err);
    if (order_value("snapshot_id"))
        return stage_from_snapshot(stage, source, err);
    return sandbox_snapshot(source, "", passing, err) ?: stage_from_snapshot(stage, passing->text, err);
}

/* A command of the order's stands alone, unless that gives an entrypoint too. */
static void apply_config(struct stage *stage) {
    const char *key;
    json_t *value, *asked = order_value("config");
    if (json_is_array(json_object_get(asked, "command")))
        (void)json_object_set_new(stage->config, "entrypoint", json_array());
    json_object_foreach (asked, key, value) {
        if (streq(key, "env"))
            (void)json_object_update(json_object_get(stage->config, key), value);
        else if (!json_is_null(value))
            (void)json_object_set(stage->config, key, value);
    }
}

static int publish(struct stage *stage, json_t **release, struct error *err) {
    if (order_value("e2b"))
        e2b_finish(stage);
    apply_config(stage);
    bool has_snapshot = *stage->snapshot_id.text;
    AUTO_JSON json_t *content = json_pack("{ss sO sO}", has_snapshot ? "snapshot_id" : "source",
                                          has_snapshot ? stage->snapshot_id.text : stage->template,
                                          "resources", stage->resources, "config", stage->config);
    if (api("POST", "/v1/templates", content, release, err) < 0)
        return err->code;
    const char *digest = json_member_text(*release, "digest");
    AUTO_JSON json_t *naming = json_pack("{ss ss}", "name", order.name, "source", digest);
    int r = json_is_true(json_object_get(*release, "named")) ? 0 : trial_run(digest, stage->config, err);
    if ((r = r ?: api("POST", "/v1/templates", naming, NULL, err)) < 0)
        (void)api("DELETE", PATH("/v1/templates/%s", digest), NULL, NULL, &(struct error){0});
    const json_t *names = json_object_get(order_value("e2b"), "names");
    for (size_t i = 1; r == 0 && i < json_array_size(names); i++) {
        (void)json_object_set(naming, "name", json_array_get(names, i));
        r = api("POST", "/v1/templates", naming, NULL, err);
    }
    return r;
}

/* A release can share another release's disk as it is, but not a built-in template's. */
static int fix_disk(struct stage *stage, struct error *err) {
    AUTO_JSON json_t *template = NULL;
    if (*stage->snapshot_id.text)
        return 0;
    if (api("GET", PATH("/v1/templates/%s", stage->template), NULL, &template, err) < 0)
        return err->code;
    return json_is_true(json_object_get(template, "built_in")) ? stage_seal(stage, err) : 0;
}

static int build(json_t **release, struct error *err) {
    AUTO(dockerfile_done) struct dockerfile dockerfile = {0};
    AUTO(stage_done) struct stage stage = {0};
    if (order_read(err) < 0)
        return err->code;
    if (order_value("image"))
        return pull_perform(order_text("image"), release, err);
    if ((order_value("e2b") && e2b_check(err) < 0) ||
        ((order_value("dockerfile") || (order.files && !json_is_true(order_value("archive")))) &&
         recipe_read(&dockerfile, err) < 0))
        return err->code;
    report_accepted(order.name);
    struct id passing = {0};
    int r = make_disk(&dockerfile, &stage, &passing, err) ?: fix_disk(&stage, err);
    stage_close(&stage);
    r = r ?: publish(&stage, release, err);
    if (*passing.text)
        (void)api("DELETE", PATH("/v1/snapshots/%s", passing.text), NULL, NULL, &(struct error){0});
    return r;
}

static int start(struct error *err) {
    AUTO_JSON json_t *release = NULL;
    if (build(&release, err) < 0)
        report_failure(err);
    else
        report_success(json_member_text(release, "digest"));
    _exit(0);
}

/* An xz file chooses how much memory its decoder takes. The sanitizers need more than any such limit. */
static int prepare(struct error *err) {
#ifndef __SANITIZE_ADDRESS__
    if (setrlimit(RLIMIT_DATA, &(struct rlimit){MEMORY_MAX, MEMORY_MAX}) < 0)
        return error_errno(err, "cannot limit a builder");
#endif
    return outside_prepare(err);
}

int main(int argc, char **argv) {
    return service_main(&(struct service){.name = "builder", .start = start, .prepare = prepare}, argc, argv);
}
