#include "pull.h"

#include "base/fs.h"
#include "client/events.h"
#include "http/url.h"
#include "image.h"
#include "model/wire_error.h"
#include "order.h"
#include "report.h"

static int look_up(const char *name, json_t **template, struct error *err) {
    AUTO_FREE char *encoded = url_encode(name);
    json_decref(TAKE(*template));
    return api("GET", PATH("/v1/templates/%s", encoded), NULL, template, err);
}

int pull_perform(const char *image, json_t **release, struct error *err) {
    AUTO(registry_done) struct registry registry = {0};
    AUTO(stage_done) struct stage stage = {0};
    bool is_current = false;
    char digest[80];
    int r = look_up(image, release, err);
    if ((r < 0 && r != ERR_NOT_FOUND) || registry_open(&registry, image, err) < 0 ||
        (r == 0 &&
         registry_still_has(&registry, json_member_text(*release, "image_digest"), &is_current, err) < 0))
        return err->code;
    if (is_current) {
        report_note("%.200s is up to date", image);
        return 0;
    }
    if (image_from_registry(&stage, &registry, digest, err) < 0)
        return err->code;
    /* Its room may be what the caller's sandbox needs. */
    stage_close(&stage);
    AUTO_JSON json_t *content =
        json_pack("{ss ss ss sO sO}", "image", image, "image_digest", digest, "snapshot_id",
                  stage.snapshot_id.text, "resources", stage.resources, "config", stage.config);
    json_decref(TAKE(*release));
    return api("POST", "/v1/templates", content, release, err);
}

static int on_event(void *unused, const json_t *event, struct error *err) {
    const json_t *text = json_object_get(event, "text");
    if (!streq(json_member_text(event, "type"), "ended")) {
        report_output(json_string_value(text), json_string_length(text));
        return 0;
    }
    return streq(json_member_text(event, "state"), "succeeded")
               ? EVENTS_ENOUGH
               : error_set(err, ERR_OPERATION_FAILED, "%s", json_member_text(event, "error"));
}

static int have_pulled(const char *name, struct error *err) {
    AUTO_JSON json_t *request = json_pack("{ss sO*}", "image", name, "registries", order_value("registries"));
    AUTO_JSON json_t *build = NULL;
    if (api("POST", "/v1/images:pull", request, &build, err) < 0)
        return err->code;
    int r = events_follow(PATH("/v1/builds/%s/logs", json_member_text(build, "id")), on_event, NULL, err);
    return r == 0 ? error_set(err, ERR_OPERATION_FAILED, "the pull's log ended before it did") : MIN(r, 0);
}

int stage_from_name(struct stage *stage, const char *name, struct error *err) {
    /* An import is how a user asks for what the registry has now. */
    const char *policy = *order_text("pull")   ? order_text("pull")
                         : order_value("from") ? "always"
                                               : "missing";
    AUTO_JSON json_t *template = NULL;
    int r = *name ? look_up(name, &template, err) : error_set(err, -EINVAL, "the name of the image is empty");
    if (r < 0 && (r != ERR_NOT_FOUND || streq(policy, "never")))
        return r;
    if ((r < 0 || (*json_member_text(template, "image") && streq(policy, "always"))) &&
        (have_pulled(name, err) < 0 || look_up(name, &template, err) < 0))
        return err->code;
    int64_t asked_mib = json_member_int(order_value("resources"), "disk_mib");
    if (!*json_member_text(template, "image") || !asked_mib ||
        asked_mib >= json_member_int(json_object_get(template, "resources"), "disk_mib"))
        return stage_from_template(stage, name, err);

    /* A disk cannot shrink, so the same image is unpacked again on the smaller one. */
    if (streq(policy, "never"))
        return error_set(err, -EINVAL, "without a pull, the disk must be at least %jd MiB for this image",
                         (intmax_t)json_member_int(json_object_get(template, "resources"), "disk_mib"));
    AUTO(registry_done) struct registry registry = {0};
    char digest[80];
    if (registry_open(&registry, name, err) < 0)
        return err->code;
    FORMAT(registry.name.version, "%s", json_member_text(template, "image_digest"));
    return image_from_registry(stage, &registry, digest, err);
}
