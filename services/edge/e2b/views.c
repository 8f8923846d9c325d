/* What E2B's clients read of sandboxes: details, lists, logs and metrics. */
#include "base/clock.h"
#include "guest.h"
#include "handlers.h"
#include "model/policy.h"
#include "names.h"
#include "page.h"
#include "place.h"

#define ASLEEP "state IN ('pausing', 'paused', 'suspending', 'suspended', 'stopping', 'stopped', 'failed')"
#define SELECT_SANDBOXES                                                                                                         \
    "SELECT id, position, coalesce(source_id, template) AS template, vcpu, memory_mib, disk_mib, metadata, policy, e2b, " ASLEEP \
    " AS asleep,"                                                                                                                \
    " micros(created_at) AS started_at, micros(coalesce(expires_at, CASE WHEN " ASLEEP                                           \
    " THEN updated_at ELSE now() + interval '10 years' END)) AS end_at"                                                          \
    " FROM sandboxes WHERE project_id = $1 AND state <> 'deleted' AND state <> 'deleting' "

enum {
    LOGS_MAX = 1000,
    METRICS_MAX = 1000
};

static json_t *listed_json(const struct call *call, struct row row) {
    json_t *sandbox =
        e2b_sandbox_json(call, row_text(row, "id"), row_text(row, "template"), *call->sandbox_id.text);
    (void)json_object_update_new(
        sandbox,
        json_pack("{so so sI sI sI ss so s[] sn sn}", "startedAt", json_time(row_int(row, "started_at")),
                  "endAt", json_time(row_int(row, "end_at")), "cpuCount", (json_int_t)row_int(row, "vcpu"),
                  "memoryMB", (json_int_t)row_int(row, "memory_mib"), "diskSizeMB",
                  (json_int_t)row_int(row, "disk_mib"), "state",
                  row_bool(row, "asleep") ? "paused" : "running", "metadata",
                  json_loads(row_text(row, "metadata"), 0, NULL), "volumeMounts", "pausedRetentionSeconds",
                  "expiresAt"));
    return sandbox;
}

static int select_one(struct db *db, struct call *call, struct error *err) {
    AUTO_ROWS PGresult *rows = db_query(db, SELECT_SANDBOXES "AND id = $2", DB_TEXT(call->project_id.text),
                                        DB_TEXT(call->sandbox_id.text));
    if (!row_exists(FIRST_ROW(rows)))
        return error_set(err, ERR_NOT_FOUND, "the sandbox %s was deleted", call->sandbox_id.text);
    AUTO_PB Berth__Policy *stored = row_message(FIRST_ROW(rows), "policy", &berth__policy__descriptor);
    Berth__Policy policy = policy_over(stored, NULL);
    call->result = listed_json(call, FIRST_ROW(rows));
    (void)json_object_update_new(call->result,
                                 json_pack("{s{ss sb} sO* sO*}", "lifecycle", "onTimeout",
                                           policy.ttl_action == FATE(DELETE) ? "kill" : "pause", "autoResume",
                                           policy.auto_wake == TOGGLE(ON), "network",
                                           json_object_get(call->e2b, "network"), "allowInternetAccess",
                                           json_object_get(call->e2b, "allowInternetAccess")));
    return 0;
}

void e2b_get(struct call *call) {
    call_db(call, select_one, call_answer_result);
}

/* Clients encode each key and value, then join them as a query, and send that as a parameter. */
static int read_metadata(const char *text, json_t *out, struct error *err) {
    AUTO(query_done) struct query pairs = {0};
    if (query_parse(text, &pairs, err) < 0)
        return error_wrap(err, "metadata");
    for (const struct query_param *pair = pairs.params; pair < pairs.params + pairs.count; pair++) {
        AUTO_FREE char *key = url_decode(pair->name);
        AUTO_FREE char *value = url_decode(pair->value);
        if (!key || !value || json_object_set_new(out, key, json_string(value)) < 0)
            return error_set(err, ERR_INVALID_REQUEST, "metadata has a bad escape, or is not UTF-8");
    }
    return 0;
}

/* They come as a list with commas, or each as a parameter. */
static int read_states(const struct call *call, bool *running, bool *paused, struct error *err) {
    for (const struct query_param *param = call->query.params; param < call->query.params + call->query.count;
         param++) {
        AUTO_FREE char *list = xstrdup(streq(param->name, "state") ? param->value : "");
        for (char *rest = list, *state; (state = strsep(&rest, ","));) {
            if (*state && !streq(state, "running") && !streq(state, "paused"))
                return error_set(err, ERR_INVALID_REQUEST, "state must be running or paused");
            *running |= streq(state, "running");
            *paused |= streq(state, "paused");
        }
    }
    if (!*running && !*paused) {
        *running = true;
        *paused = skip_prefix(call->http->path, "/v2/");
    }
    return 0;
}

#define SELECT_PAGE(past, order)                                                                                                                        \
    SELECT_SANDBOXES                                                                                                                                    \
    "AND position " past " $2 AND NOT bare AND CASE WHEN " ASLEEP " THEN $4 ELSE $5 END::boolean"                                                       \
    " AND metadata @> $6 AND micros(created_at) >= $7 AND $8 IN ('', coalesce(source_id, substring(template FROM '^[^:@]*'))) ORDER BY position " order \
    " LIMIT $3"

static int select_page(struct db *db, struct call *call, struct error *err) {
    const struct query *query = &call->query;
    const char *order = query_get(query, "order") ?: "desc", *after = query_get(query, "startedAfter"),
               *template = query_get(query, "template");
    bool ascends = streq(order, "asc"), running = false, paused = false;
    int64_t limit, position, started_after = 0;
    AUTO_JSON json_t *metadata = json_object();
    if (page_check_filters(call, "metadata* state* order startedAfter template nextToken*", NULL, err) < 0 ||
        e2b_page(call, ascends ? 0 : INT64_MAX, &limit, &position, err) < 0 ||
        read_states(call, &running, &paused, err) < 0 ||
        read_metadata(query_get(query, "metadata") ?: "", metadata, err) < 0)
        return err->code;
    if (!ascends && !streq(order, "desc"))
        return error_set(err, ERR_INVALID_REQUEST, "order must be asc or desc");
    if (after && !clock_parse(after, &started_after))
        return error_set(err, ERR_INVALID_REQUEST,
                         "startedAfter must be a time such as 2030-01-31T12:00:00Z");
    struct template_name name = template ? template_name_of(template) : (struct template_name){0};
    name.text[strcspn(name.text, ":@")] = '\0';
    AUTO_FREE char *wanted = json_line(metadata);
    const struct db_param params[] = {DB_TEXT(call->project_id.text),
                                      DB_INT(position),
                                      DB_INT(limit + 1),
                                      DB_BOOL(paused),
                                      DB_BOOL(running),
                                      DB_TEXT(wanted),
                                      DB_INT(started_after),
                                      DB_TEXT(name.text)};
    AUTO_ROWS PGresult *rows = db_query_list(db, ascends ? SELECT_PAGE(">", "ASC") : SELECT_PAGE("<", "DESC"),
                                             params, COUNT(params));
    e2b_answer_page(call, rows, limit, listed_json);
    return 0;
}

void e2b_list(struct call *call) {
    call_db(call, select_page, call_answer_result);
}

static int query_number(const struct call *call, const char *name, int64_t max, int64_t *out,
                        struct error *err) {
    const char *text = query_get(&call->query, name);
    return !text || text_to_int(text, 0, max, out)
               ? 0
               : error_set(err, ERR_INVALID_REQUEST, "%s must be a whole number up to %jd", name,
                           (intmax_t)max);
}

/* ---- Logs. They are the sandbox's events. ---- */

static json_t *entry_json(const Berth__Event *event) {
    const Berth__Operation *operation = event->operation;
    bool failed = (operation && operation->error) || streq(event->type, "crashed");
    return json_pack("{so ss so s{ss ss}}", "timestamp", json_time(event->time), "level",
                     failed ? "error" : "info", "message",
                     operation ? json_sprintf("%s %s%s%s", operation->kind, operation->state,
                                              operation->error ? ": " : "",
                                              operation->error ? operation->error->message : "")
                                     ?: json_text(operation->kind)
                               : json_sprintf("the sandbox %s", streq(event->type, "state_changed")
                                                                    ? PATH("is %s", STATE_NAME(event->state))
                                                                    : PATH("has %s", event->type)),
                     "fields", "logger", "berth", "state", STATE_NAME(event->state));
}

static int select_logs(struct db *db, struct call *call, struct error *err) {
    bool is_v2 = skip_prefix(call->http->path, "/v2/");
    int64_t start_ms = 0, limit = LOGS_MAX;
    if (page_check_filters(call, "start", NULL, err) < 0 ||
        query_number(call, is_v2 ? "cursor" : "start", INT64_MAX / 1000, &start_ms, err) < 0 ||
        query_number(call, "limit", INT32_MAX, &limit, err) < 0)
        return err->code;
    /* A row's time is that of its transaction's start, a little before its event's. */
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT payload FROM events WHERE sandbox_id = $1 AND micros(created_at + interval '1 min') >= $2 ORDER BY position LIMIT $3",
        DB_TEXT(call->sandbox_id.text), DB_INT(start_ms * 1000), DB_INT(2 * LOGS_MAX));
    AUTO_JSON json_t *entries = json_array();
    AUTO_JSON json_t *lines = json_array();
    ROW_FOREACH (row, rows) {
        AUTO_PB Berth__Event *event = row_message(row, "payload", &berth__event__descriptor);
        if (!event || event->time < start_ms * 1000 ||
            (int64_t)json_array_size(entries) >= MIN(limit, LOGS_MAX))
            continue;
        json_t *entry = entry_json(event);
        (void)json_array_append_new(entries, entry);
        AUTO_JSON json_t *flat = json_pack("{sO sO ss}", "level", json_object_get(entry, "level"), "message",
                                           json_object_get(entry, "message"), "logger", "berth");
        AUTO_FREE char *line = json_line(flat);
        (void)json_array_append_new(lines,
                                    json_pack("{so ss}", "timestamp", json_time(event->time), "line", line));
    }
    call->result = is_v2 ? json_pack("{sO}", "logs", entries)
                         : json_pack("{sO sO}", "logs", lines, "logEntries", entries);
    return 0;
}

void e2b_logs(struct call *call) {
    call_db(call, select_logs, call_answer_result);
}

/* ---- Metrics. The guest keeps them. ---- */

struct period {
    int64_t start_s, end_s;
    size_t seen;
};

static json_t *metric_json(const Berth__Guest__Stats *stats) {
    return json_pack("{so sI si sf sI sI sI sI sI}", "timestamp", json_text(clock_format(stats->time).text),
                     "timestampUnix", (json_int_t)stats->time / 1000000, "cpuCount", stats->vcpu,
                     "cpuUsedPct", MIN(stats->cpu_permille / 10.0 / MAX(stats->vcpu, 1), 100.0), "memUsed",
                     (json_int_t)stats->memory_used, "memTotal", (json_int_t)stats->memory_total, "memCache",
                     (json_int_t)stats->memory_cached, "diskUsed", (json_int_t)stats->disk_used, "diskTotal",
                     (json_int_t)stats->disk_total);
}

static void on_sample(struct call *call, const Berth__Guest__Response *response) {
    struct period *period = call->state;
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE)
        call_answer_result(call);
    else if (response->kind_case != BERTH__GUEST__RESPONSE__KIND_STATS || ++period->seen > METRICS_MAX)
        guest_misbehaved(call);
    else if (response->stats->time / 1000000 >= period->start_s &&
             response->stats->time / 1000000 <= period->end_s)
        (void)json_array_append_new(call->result, metric_json(response->stats));
}

static void ask_for_samples(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_sample};
    guest_ask(call, &HANDLER, GUEST_REQUEST(PAST_STATS, past_stats, PB_EMPTY));
}

void e2b_metrics(struct call *call) {
    struct period *period = call_state(call, sizeof *period, NULL);
    struct error err;
    period->end_s = INT64_MAX;
    call->result = json_array();
    if (query_number(call, "start", INT64_MAX, &period->start_s, &err) < 0 ||
        query_number(call, "end", INT64_MAX, &period->end_s, &err) < 0)
        call_fail(call, &err);
    else if (call->sandbox.state != STATE(RUNNING))
        call_answer_result(call);
    else
        place_await(call, ask_for_samples);
}
