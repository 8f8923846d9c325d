/* E2B's Template.build: a request, then the recipe, which starts a native build, and then its status. */
#include "build_record.h"
#include "handlers.h"
#include "model/template.h"
#include "names.h"
#include "netconfig.h"
#include "page.h"

#define STATUS                                                                                               \
    "CASE b.state WHEN 'running' THEN 'building' WHEN 'succeeded' THEN 'ready' ELSE CASE WHEN b.id IS NULL THEN 'waiting' ELSE 'error' END END"

enum {
    ENTRIES_MAX = 100
};

static json_t *uuid_json(const char *build_id) {
    const char *hex = build_id + strlen(BUILD_ID_PREFIX);
    return json_sprintf("%.8s-%.4s-%.4s-%.4s-%s", hex, hex + 8, hex + 12, hex + 16, hex + 20);
}

/* What it stores is the native build's options, as far as they are known. */
static int store_request(struct db *db, struct call *call, struct error *err) {
    struct fields fields = fields_open(
        call->body, "name alias tags teamID cpuCount memoryMB minFreeDiskMb maxCpuCount maxMemoryMB", err);
    field_unsupported(&fields, "maxCpuCount", "growing a running sandbox");
    field_unsupported(&fields, "maxMemoryMB", "growing a running sandbox");
    struct template_name name =
        template_name_of(field_text(&fields, field(&fields, "name") ? "name" : "alias", 256));
    AUTO(strings_done) struct strings names = {0};
    if (strchr(name.text, ':') || !json_array_size(field(&fields, "tags")))
        strings_add(&names, "%s", name.text);
    if (err->code == 0 && template_name_check(name.text, err) == 0)
        read_tagged_names(&fields, name.text, &names);
    json_t *size =
        json_pack("{sI sI}", "vcpu", (json_int_t)field_int(&fields, "cpuCount", 1, VCPU_MAX, 2), "memory_mib",
                  (json_int_t)field_int(&fields, "memoryMB", MEMORY_MIB_MIN, MEMORY_MIB_MAX, 1024));
    AUTO_JSON json_t *request =
        json_pack("{so s{so sI}}", "resources", size, "e2b", "names", json_texts(names.items, names.count),
                  "minFreeDiskMb", (json_int_t)field_int(&fields, "minFreeDiskMb", 0, DISK_MIB_MAX, 0));
    if (err->code < 0 || !names.items)
        return err->code;
    struct id id;
    FORMAT(id.text, BUILD_ID_PREFIX "%.32s",
           sha256_to_hex(sha256(call->seed.text, strlen(call->seed.text))).text);
    AUTO_FREE char *text = json_line(request);
    db_exec(
        db,
        "INSERT INTO e2b_builds (id, project_id, name, request) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        DB_TEXT(id.text), DB_TEXT(call->project_id.text), DB_TEXT(names.items[0]), DB_TEXT(text));
    json_t *tags = json_array();
    for (size_t i = 0; i < names.count; i++) {
        const char *tag = (strchr(names.items[i], ':') ?: ":" DEFAULT_TAG) + 1;
        (void)json_array_append_new(tags, json_string(streq(tag, DEFAULT_TAG) ? "default" : tag));
    }
    name.text[strcspn(name.text, ":")] = '\0';
    call->status = 202;
    call->result =
        json_pack("{ss so sb s[s] s[s] so}", "templateID", name.text, "buildID", uuid_json(id.text), "public",
                  false, "names", name.text, "aliases", name.text, "tags", tags);
    return 0;
}

void e2b_request_build(struct call *call) {
    call_db(call, store_request, call_answer_result);
}

static int refuse_unknown(const struct call *call, struct error *err) {
    return error_set(err, ERR_NOT_FOUND, "there is no build with the id \"%.100s\"", call->parts.items[1]);
}

static void select_request(struct db *db, const struct call *call, void *options) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT request || jsonb_build_object('name', name) AS options FROM e2b_builds WHERE project_id = $1 AND id = $2",
        DB_TEXT(call->project_id.text), DB_TEXT(build_id_of(call->parts.items[1]).text));
    *(json_t **)options = json_loads(row_text(FIRST_ROW(rows), "options"), 0, NULL);
}

int e2b_start_build(struct script *script, struct error *err) {
    struct call *call = script->call;
    struct fields fields = fields_open(
        call->body, "fromImage fromTemplate fromImageRegistry force steps startCmd readyCmd", err);
    if (err->code == 0 && streq(json_member_text(field(&fields, "fromImageRegistry"), "type"), "aws"))
        return error_set(
            err, ERR_UNSUPPORTED,
            "Berth does not support AWS keys for a registry; give the user AWS and a login password");
    const char *base = field_text(&fields, "fromTemplate", IMAGE_NAME_MAX);
    AUTO_JSON json_t *options = NULL;
    struct source_name template;
    if (err->code < 0 || script_query(script, select_request, &options, err) < 0 ||
        (*base && source_resolve(script, base, &template, err) < 0))
        return err->code;
    if (!options)
        return refuse_unknown(call, err);
    json_t *recipe = json_object_get(options, "e2b");
    (void)json_object_update(recipe, call->body);
    if (*base)
        (void)json_object_set_new(recipe, "fromTemplate", json_string(template.text));
    (void)json_object_set_new(options, "network_policy", default_policy());
    script->seed = id_from(build_id_of(call->parts.items[1]).text + strlen(BUILD_ID_PREFIX));
    call->status = 202;
    return native(script, "POST", "/v1/templates:build", TAKE(options), NULL, err);
}

/* ---- Status. An entry of the log is a line, and its offset the line's number. ---- */

static void add_entry(json_t *entries, int64_t time, const char *text, size_t size) {
    (void)json_array_append_new(entries, json_pack("{so ss so}", "timestamp", json_time(time), "level",
                                                   "info", "message", json_lossy(text, size)));
}

static json_t *select_entries(struct db *db, const char *build_id, int64_t offset, int64_t limit,
                              bool ended) {
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT text, lines_before, micros(created_at) AS at FROM build_logs WHERE build_id = $1 AND lines_after >= $2 "
        " AND lines_before < $3 + greatest($2, (SELECT min(lines_before) FROM build_logs WHERE build_id = $1)) ORDER BY position",
        DB_TEXT(build_id), DB_INT(offset), DB_INT(limit));
    json_t *entries = json_array();
    AUTO_BUFFER struct evbuffer *pending = checked(evbuffer_new());
    int64_t number = row_int(FIRST_ROW(rows), "lines_before"), time = row_int(FIRST_ROW(rows), "at");
    /* Lines that are no longer kept still count. */
    for (int64_t lost = offset; lost < MIN(number, offset + limit); lost++)
        add_entry(entries, time, "", 0);
    ROW_FOREACH (row, rows) {
        AUTO_BYTES struct bytes text = row_bytes(row, "text");
        (void)evbuffer_add(pending, text.data, text.size);
        time = row_int(row, "at");
        size_t size;
        for (char *line; (line = evbuffer_readln(pending, &size, EVBUFFER_EOL_LF)); number++) {
            if (number >= offset && number < offset + limit)
                add_entry(entries, time, line, size);
            free(line);
        }
    }
    size_t rest = evbuffer_get_length(pending);
    if (ended && rest && number >= offset && number < offset + limit)
        add_entry(entries, time, (const char *)evbuffer_pullup(pending, -1), rest);
    return entries;
}

/* services/builder/e2b.c names the steps. */
static json_t *reason_json(struct row row) {
    const char *step = row_text(row, "step"), *number = skip_prefix(step, "step ");
    return json_pack("{so so s[]}", "message",
                     json_sprintf("%s%s%s", step, *step ? ": " : "", row_text(row, "error_message")), "step",
                     number ? json_stringn(number, strspn(number, DIGITS))
                            : json_string(skip_prefix(step, "starting") ? "finalize" : "base"),
                     "logEntries");
}

/* The state is read first, so a build that it shows as ended has all its output. */
static int select_status(struct db *db, struct call *call, struct error *err) {
    int64_t offset = 0, limit = ENTRIES_MAX;
    if (!text_to_int(query_get(&call->query, "logsOffset") ?: "0", 0, INT32_MAX, &offset) ||
        !text_to_int(query_get(&call->query, "limit") ?: "100", 0, ENTRIES_MAX, &limit))
        return error_set(err, ERR_INVALID_REQUEST,
                         "logsOffset must be a whole number, and limit one up to %d", ENTRIES_MAX);
    struct id id = build_id_of(call->parts.items[1]);
    AUTO_ROWS PGresult *rows =
        db_query(db,
                 "SELECT split_part(e.name, ':', 1) AS name, " STATUS
                 " AS status, b.completed_at IS NOT NULL AS ended, step, error_message"
                 " FROM e2b_builds e LEFT JOIN builds b USING (id) WHERE e.project_id = $1 AND e.id = $2",
                 DB_TEXT(call->project_id.text), DB_TEXT(id.text));
    struct row row = FIRST_ROW(rows);
    if (!row_exists(row))
        return refuse_unknown(call, err);
    const char *status = row_text(row, "status");
    json_t *entries = select_entries(db, id.text, offset, limit, row_bool(row, "ended"));
    call->result = json_pack("{ss so ss s[] so so*}", "templateID", row_text(row, "name"), "buildID",
                             uuid_json(id.text), "status", status, "logs", "logEntries", entries, "reason",
                             streq(status, "error") ? reason_json(row) : NULL);
    return 0;
}

void e2b_build_status(struct call *call) {
    call_db(call, select_status, call_answer_result);
}

static json_t *build_json(const struct call *call, struct row row) {
    return json_pack("{ss ss so so so* sI sI so}", "buildID", row_text(row, "uuid"), "status",
                     row_text(row, "status"), "createdAt", json_time(row_int(row, "created_at")), "updatedAt",
                     json_time(row_int(row, "completed_at") ?: row_int(row, "created_at")), "finishedAt",
                     row_is_null(row, "completed_at") ? NULL : json_time(row_int(row, "completed_at")),
                     "cpuCount", (json_int_t)row_int(row, "vcpu"), "memoryMB",
                     (json_int_t)row_int(row, "memory_mib"), "tags",
                     json_loads(row_text(row, "tags"), 0, NULL));
}

static int select_builds(struct db *db, struct call *call, struct error *err) {
    int64_t limit, position;
    if (page_check_filters(call, "nextToken statuses tags", NULL, err) < 0 ||
        e2b_page(call, INT64_MAX, &limit, &position, err) < 0)
        return err->code;
    AUTO_ROWS PGresult *rows = db_query(
        db,
        "SELECT *, to_json(tag_list) AS tags FROM (SELECT b.position, " BUILD_UUID(
            "b.id") " AS uuid, " STATUS
                    " AS status, micros(b.created_at) AS created_at, micros(completed_at) AS completed_at,"
                    "  request #>> '{resources,vcpu}' AS vcpu, request #>> '{resources,memory_mib}' AS memory_mib, ARRAY(SELECT " E2B_TAG(
                        "tag") " FROM templates t"
                               "   JOIN template_tags ON template_id = t.id WHERE t.name = $2 AND t.organization_id = b.organization_id AND digest = b.digest ORDER BY 1) AS tag_list"
                               "  FROM builds b JOIN e2b_builds USING (id) WHERE b.project_id = $1 AND split_part(b.name, ':', 1) = $2 AND b.position < $3) found"
                               " WHERE ($5 = '' OR status = ANY (string_to_array($5, ','))) AND ($6 = '' OR tag_list && string_to_array($6, ',')) ORDER BY position DESC LIMIT $4",
        DB_TEXT(call->project_id.text), DB_TEXT(template_name_of(call->parts.items[0]).text),
        DB_INT(position), DB_INT(limit + 1), DB_TEXT(query_get(&call->query, "statuses") ?: ""),
        DB_TEXT(query_get(&call->query, "tags") ?: ""));
    e2b_answer_page(call, rows, limit, build_json);
    return 0;
}

void e2b_list_builds(struct call *call) {
    call_db(call, select_builds, call_answer_result);
}
