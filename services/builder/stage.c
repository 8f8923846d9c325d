#include "stage.h"

#include "base/clock.h"
#include "base/fs.h"
#include "client/client.h"
#include "http/url.h"
#include "model/template.h"
#include "order.h"
#include "report.h"
#include "settings/settings.h"

/* Changes whenever the same inputs would give another disk. */
#define CACHE_VERSION 2
#define EXPANDED_MAX (64 * MIB)

int sandbox_snapshot(const char *sandbox_id, const char *label, struct id *out, struct error *err) {
    AUTO_JSON json_t *body = json_pack("{ss ss sb}", "kind", "disk", "label", label, "cache", true);
    AUTO_JSON json_t *answer = NULL;
    if (api_operate("POST", PATH("/v1/sandboxes/%s:snapshot", sandbox_id), body, &answer, err) < 0)
        return err->code;
    const json_t *result = json_object_get(json_object_get(answer, "operation"), "result");
    *out = id_from(json_member_text(result, "snapshot_id"));
    if (!json_is_false(json_object_get(result, "flushed")))
        return 0;
    (void)api("DELETE", PATH("/v1/snapshots/%s", out->text), NULL, NULL, err);
    return error_set(err, -ETIMEDOUT, "the sandbox did not write its files to the disk in time");
}

int sandbox_create(json_t *fields, struct id *id, struct error *err) {
    AUTO_JSON json_t *body = fields;
    AUTO_JSON json_t *answer = NULL;
    (void)json_object_update_new(body,
                                 json_pack("{s{ss} ss s{ss ss ss} ss}", "metadata", BUILD_METADATA, order.id,
                                           "idle_timeout", "0s", "rolling_snapshots", "disk_interval", "0s",
                                           "full_interval", "0s", "durable_interval", "0s", "ttl",
                                           duration_format(setting_int("build.timeout_s") * SECOND_MS).text));
    if (order_value("queue_timeout"))
        (void)json_object_set(body, "queue_timeout", order_value("queue_timeout"));
    int r = api_operate("POST", "/v1/sandboxes", body, &answer, err);
    *id = id_from(json_member_text(answer, "sandbox_id"));
    return r;
}

void sandbox_delete(struct id *id) {
    AUTO_JSON json_t *answer = NULL;
    if (*id->text)
        (void)api_operate("DELETE", PATH("/v1/sandboxes/%s", id->text), NULL, &answer, &(struct error){0});
    *id = id_from("");
}

static int take_template(struct stage *stage, const char *reference, struct error *err) {
    AUTO_FREE char *encoded = url_encode(reference);
    AUTO_JSON json_t *template = NULL;
    if (api("GET", PATH("/v1/templates/%s", encoded), NULL, &template, err) < 0)
        return err->code;
    FORMAT(stage->template, "%s", json_member_text(template, "digest"));
    stage->config = json_incref(json_object_get(template, "config"));
    stage->resources = json_incref(json_object_get(template, "resources"));
    return 0;
}

static void take_asked_size(struct stage *stage) {
    const char *key;
    json_t *value;
    json_object_foreach (order_value("resources"), key, value)
        if (json_is_integer(value))
            (void)json_object_set(stage->resources, key, value);
}

int stage_from_template(struct stage *stage, const char *reference, struct error *err) {
    int r = take_template(stage, reference, err);
    take_asked_size(stage);
    stage->is_blank = streq(reference, EMPTY_TEMPLATE);
    return r;
}

int stage_from_snapshot(struct stage *stage, const char *snapshot_id, struct error *err) {
    AUTO_JSON json_t *snapshot = NULL;
    if (api("GET", PATH("/v1/snapshots/%s", snapshot_id), NULL, &snapshot, err) < 0 ||
        take_template(stage, json_member_text(snapshot, "template_digest"), err) < 0)
        return err->code;
    stage->snapshot_id = id_from(snapshot_id);
    (void)json_object_update(stage->resources, json_object_get(snapshot, "resources"));
    take_asked_size(stage);
    return 0;
}

void stage_from_stage(struct stage *stage, struct stage *earlier) {
    *stage = *earlier;
    stage->resources = json_deep_copy(earlier->resources);
    stage->config = json_deep_copy(earlier->config);
    earlier->sandbox_id = id_from("");
}

const char *stage_get(const struct stage *stage, const char *key) {
    return json_member_text(stage->config, key);
}

void stage_set(struct stage *stage, const char *key, json_t *value) {
    (void)json_object_set_new(stage->config, key, value);
}

int stage_open(struct stage *stage, struct error *err) {
    bool has_snapshot = *stage->snapshot_id.text;
    if (*stage->sandbox_id.text)
        return 0;
    json_t *fields = json_pack("{ss sb sb sO sO* sO*}", has_snapshot ? "snapshot_id" : "template",
                               has_snapshot ? stage->snapshot_id.text : stage->template, "boot", has_snapshot,
                               "bare", true, "resources", stage->resources, "network_policy",
                               order_value("network_policy"), "credentials", order_value("credentials"));
    if (stage->is_offline)
        (void)json_object_update_new(fields, json_pack("{s{s{ss}} s[]}", "network_policy", "egress",
                                                       "default_action", "deny", "credentials"));
    return sandbox_create(fields, &stage->sandbox_id, err);
}

struct sha256_hex cache_label(json_t *inputs) {
    AUTO_JSON json_t *all = inputs;
    AUTO_FREE char *text = checked(json_dumps(all, JSON_COMPACT | JSON_SORT_KEYS));
    return sha256_to_hex(sha256(text, strlen(text)));
}

int cache_find(const char *label, struct id *out, struct error *err) {
    AUTO_JSON json_t *page = NULL;
    if (api("GET", PATH("/v1/snapshots?origin=build&limit=1&label=%s", label), NULL, &page, err) < 0)
        return err->code;
    const json_t *found = json_array_get(json_object_get(page, "data"), 0);
    int64_t made_at = 0;
    (void)clock_parse(json_member_text(found, "created_at"), &made_at);
    *out = id_from(clock_now() - made_at < setting_int("build.cache_days") * DAY_MS * 1000
                       ? json_member_text(found, "id")
                       : "");
    return 0;
}

int stage_step(struct stage *stage, json_t *inputs, step_fn *step, void *ctx, struct error *err) {
    struct sha256_hex label =
        cache_label(json_pack("[i s s O o]", CACHE_VERSION, stage->template, stage->snapshot_id.text,
                              json_object_get(stage->resources, "disk_mib"), inputs));
    stage->is_blank = false;
    struct id cached = {0};
    if (!json_is_true(order_value("no_cache")) && cache_find(label.text, &cached, err) < 0)
        return err->code;
    if (!*cached.text)
        return stage_open(stage, err) ?: (step ? step(stage, ctx, err) : 0) ?: sandbox_snapshot(stage->sandbox_id.text, label.text, &stage->snapshot_id, err);
    if (step)
        report_note("cached");
    stage_close(stage);
    stage->snapshot_id = cached;
    return 0;
}

int stage_seal(struct stage *stage, struct error *err) {
    return *stage->snapshot_id.text ? 0 : stage_step(stage, json_null(), NULL, NULL, err);
}

char *stage_expand(const char *word, struct scope scope, struct error *err) {
    static size_t total;
    AUTO_FREE char *expanded = word_expand(word, scope, err);
    if (!expanded || (total += strlen(expanded)) <= EXPANDED_MAX)
        return TAKE(expanded);
    error_set(err, -EINVAL, "with their variables filled in, the build's words are more than %zu MiB",
              EXPANDED_MAX / MIB);
    return NULL;
}

void stage_note_refusals(const struct stage *stage) {
    const char *id = stage->sandbox_id.text, *host;
    AUTO_JSON json_t *refusals = *id ? sandbox_refusals(id) : NULL;
    json_t *decision;
    json_object_foreach (refusals, host, decision)
        report_note("the build was refused %s: %s", host, json_member_text(decision, "reason"));
}

void stage_close(struct stage *stage) {
    sandbox_delete(&stage->sandbox_id);
}

void stage_done(struct stage *stage) {
    stage_close(stage);
    json_decref(TAKE(stage->resources));
    json_decref(TAKE(stage->config));
}
