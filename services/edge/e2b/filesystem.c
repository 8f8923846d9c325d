/* envd's filesystem.Filesystem, and its download. */
#include <sys/stat.h>

#include "base/clock.h"
#include "file_request.h"
#include "guest.h"
#include "handlers.h"
#include "rpc.h"

#define WATCH_FIELDS "path recursive includeEntry allowNetworkMounts"

enum {
    /* Of one answer, and of all that this edge is gathering. An item counts as what it takes as JSON. */
    ITEM_BYTES = 2048,
    GATHERED_MAX = 128 << 20,
    ALL_GATHERED_MAX = 1 << 30
};

static size_t all_gathered;

static json_t *text_of(ProtobufCBinaryData bytes) {
    return json_lossy(bytes.data, bytes.len);
}

/* As Go prints a mode. */
static json_t *permissions_json(uint32_t mode) {
    char text[16];
    FORMAT(text, "%s%s%s%s",
           S_ISDIR(mode)    ? "d"
           : S_ISLNK(mode)  ? "L"
           : S_ISFIFO(mode) ? "p"
           : S_ISSOCK(mode) ? "S"
           : S_ISCHR(mode)  ? "Dc"
           : S_ISBLK(mode)  ? "D"
                            : "",
           mode & S_ISUID ? "u" : "", mode & S_ISGID ? "g" : "", mode & S_ISVTX ? "t" : "");
    char *end = *text ? strchr(text, '\0') : stpcpy(text, "-");
    for (int bit = 0; bit < 9; bit++)
        *end++ = (char)(mode & (0400U >> bit) ? "rwx"[bit % 3] : '-');
    return json_stringn(text, end - text);
}

static json_t *info_json(const Berth__Guest__Entry *entry) {
    static const Berth__Guest__Details NONE = BERTH__GUEST__DETAILS__INIT;
    const Berth__Guest__Details *details = entry->details ?: &NONE;
    bool is_link = S_ISLNK(entry->mode);
    uint32_t mode = details->final_mode ?: entry->mode;
    AUTO_JSON json_t *native = entry_json(entry);
    json_t *metadata = details->n_metadata ? json_object() : NULL;
    for (size_t i = 0; i < details->n_metadata; i++)
        (void)json_object_set_new(metadata, details->metadata[i]->key,
                                  json_text(details->metadata[i]->value));
    return json_pack(
        "{sO sO ss so si so so so sO so* sb so*}", "name", json_object_get(native, "name"), "path",
        json_object_get(native, "path"), "type",
        S_ISDIR(mode)   ? "FILE_TYPE_DIRECTORY"
        : S_ISLNK(mode) ? "FILE_TYPE_SYMLINK"
                        : "FILE_TYPE_FILE",
        "size", json_sprintf("%ju", (uintmax_t)entry->size), "mode", (int)(mode & 0777), "permissions",
        permissions_json(entry->mode), "owner", text_of(details->owner), "group", text_of(details->group),
        "modifiedTime", json_object_get(native, "modified_at"), "symlinkTarget",
        !is_link ? NULL : text_of(details->final_mode ? details->final_path : entry->symlink_target),
        "isSymlink", is_link, "metadata", metadata);
}

static Berth__Guest__File action(Berth__Guest__Action kind) {
    Berth__Guest__File file = BERTH__GUEST__FILE__INIT;
    file.action = kind;
    file.e2b = true;
    return file;
}

static ProtobufCBinaryData path_field(const struct fields *fields, const char *key) {
    const char *path = field_text(fields, key, PATH_LENGTH_MAX);
    return pb_bytes(path, strlen(path));
}

/* Adds the user and the path, and sends it unless a field was wrong. */
static void ask(struct call *call, const struct fields *fields, const char *path_key, Berth__Guest__File file,
                const struct guest_handler *handler) {
    struct id user;
    file.path = path_field(fields, path_key);
    file.user = user.text;
    if (fields->err->code < 0 || rpc_user(call, &user, fields->err) < 0)
        call_fail(call, fields->err);
    else
        guest_ask(call, handler, GUEST_REQUEST(FILE, file, &file));
}

static void on_entry(struct call *call, const Berth__Guest__Response *response) {
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_ENTRY)
        call_answer(call, 200, TAKE(call->result) ?: json_pack("{so}", "entry", info_json(response->entry)));
    else
        guest_misbehaved(call);
}

static const struct guest_handler EXPECT_ENTRY = {.response = on_entry};

static void ask_of_path(struct call *call, Berth__Guest__Action kind, const struct guest_handler *handler) {
    struct error err;
    struct fields fields = fields_open(call->body, "path", &err);
    Berth__Guest__File file = action(kind);
    file.recursive = true;
    /* An empty one would stand for the working directory. */
    if (kind == FILE_ACTION(REMOVE) && !path_field(&fields, "path").len)
        field_refuse(&fields, "path", "is required");
    ask(call, &fields, "path", file, handler);
}

void envd_stat(struct call *call) {
    ask_of_path(call, FILE_ACTION(STAT), &EXPECT_ENTRY);
}

void envd_make_dir(struct call *call) {
    ask_of_path(call, FILE_ACTION(MKDIR), &EXPECT_ENTRY);
}

static void on_not_removed(struct call *call, const struct error *err) {
    if (err->code == ERR_NOT_FOUND && !call->unplaced)
        call_answer(call, 200, json_object());
    else
        call_fail(call, err);
}

void envd_remove(struct call *call) {
    static const struct guest_handler HANDLER = {.response = guest_answer_ok, .failed = on_not_removed};
    ask_of_path(call, FILE_ACTION(REMOVE), &HANDLER);
}

void envd_move(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, "source destination", &err);
    Berth__Guest__File file = action(FILE_ACTION(RENAME));
    file.new_path = path_field(&fields, "destination");
    if (!path_field(&fields, "source").len)
        field_refuse(&fields, "source", "is required");
    ask(call, &fields, "source", file, &EXPECT_ENTRY);
}

void envd_download(struct call *call) {
    const char *path = query_get(&call->query, "path") ?: "";
    struct id user;
    struct error err;
    Berth__Guest__File file = action(FILE_ACTION(READ));
    file.path = pb_bytes(path, strlen(path));
    file.user = user.text;
    if (rpc_user(call, &user, &err) < 0)
        call_fail(call, &err);
    else
        file_download(call, file, "application/octet-stream");
}

/* ---- Lists and watches ---- */

struct gathering {
    struct rpc_stream rpc;
    /* Of the list in the call's result. */
    json_t *items;
    size_t size;
    /* The length of the watched directory's path, with the slash after it; 0 until it is known. */
    size_t prefix;
};

static void gathering_done(void *gathering) {
    all_gathered -= ((struct gathering *)gathering)->size;
}

static void begin_gathering(struct call *call, const char *key) {
    struct gathering *gathering = call_state(call, sizeof *gathering, gathering_done);
    call->result = json_pack("{so}", key, gathering->items = json_array());
}

/* Takes the item over. */
static void gather(struct call *call, const Berth__Guest__Response *response, json_t *item) {
    struct gathering *gathering = call->state;
    size_t size = ITEM_BYTES + 4 * protobuf_c_message_get_packed_size(&response->base);
    gathering->size += size;
    all_gathered += size;
    (void)json_array_append_new(gathering->items, item);
    if (gathering->size > GATHERED_MAX)
        call_failf(call, ERR_INVALID_REQUEST,
                   "there are more than %zu entries, which is too many for one answer",
                   json_array_size(gathering->items));
    else if (all_gathered > ALL_GATHERED_MAX)
        call_failf(call, ERR_RATE_LIMITED, "too many long lists are being read at once");
}

static void on_listed(struct call *call, const Berth__Guest__Response *response) {
    guest_expect_answer(call);
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE)
        call_answer_result(call);
    else if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_ENTRY)
        gather(call, response, info_json(response->entry));
    else
        guest_misbehaved(call);
}

void envd_list_dir(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_listed};
    struct error err;
    struct fields fields = fields_open(call->body, "path depth", &err);
    Berth__Guest__File file = action(FILE_ACTION(LIST));
    file.depth = MIN(field_int(&fields, "depth", 0, UINT32_MAX, 0) ?: 1, DEPTH_MAX);
    file.limit = GATHERED_MAX / ITEM_BYTES;
    begin_gathering(call, "entries");
    ask(call, &fields, "path", file, &HANDLER);
}

static json_t *event_json(const Berth__Guest__FileEvent *event, size_t prefix) {
    static const char *const TYPES[] = {[BERTH__GUEST__CHANGE__CHANGE_MODIFIED] = "WRITE",
                                        [BERTH__GUEST__CHANGE__CHANGE_CREATED] = "CREATE",
                                        [BERTH__GUEST__CHANGE__CHANGE_REMOVED] = "REMOVE",
                                        [BERTH__GUEST__CHANGE__CHANGE_RENAMED] = "RENAME",
                                        [BERTH__GUEST__CHANGE__CHANGE_ATTRIBUTES] = "CHMOD"};
    return json_pack(
        "{so so so*}", "name",
        event->path.len > prefix ? json_lossy(event->path.data + prefix, event->path.len - prefix)
                                 : json_string("."),
        "type",
        json_sprintf("EVENT_TYPE_%s", TYPES[(size_t)event->change < COUNT(TYPES) ? event->change : 0]),
        "entry", event->entry ? info_json(event->entry) : NULL);
}

/* A stream has no `items`. */
static void on_watched(struct call *call, const Berth__Guest__Response *response) {
    struct gathering *gathering = call->state;
    if (!gathering->prefix && response->kind_case == BERTH__GUEST__RESPONSE__KIND_ENTRY) {
        gathering->prefix = response->entry->path.len > 1 ? response->entry->path.len + 1 : 1;
        call->listens = !gathering->items;
        if (call->listens)
            rpc_send(call, json_pack("{s{}}", "start"));
    } else if (gathering->prefix && response->kind_case == BERTH__GUEST__RESPONSE__KIND_FILE_EVENT) {
        json_t *event = event_json(response->file_event, gathering->prefix);
        if (gathering->items)
            gather(call, response, event);
        else
            rpc_send(call, json_pack("{so}", "filesystem", event));
    } else if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE) {
        (gathering->items ? call_answer_result : rpc_finish)(call);
    } else {
        guest_misbehaved(call);
    }
}

static const struct guest_handler WATCHING = {.response = on_watched};

static void ask_to_watch(struct call *call, Berth__Guest__File file, const struct guest_handler *handler) {
    struct error err;
    struct fields fields = fields_open(call->body, WATCH_FIELDS, &err);
    file.recursive = field_bool(&fields, "recursive", false);
    file.with_entries = field_bool(&fields, "includeEntry", false);
    ask(call, &fields, "path", file, handler);
}

void envd_watch(struct call *call) {
    (void)rpc_stream_state(call, sizeof(struct gathering), NULL, "{\"keepalive\":{}}");
    ask_to_watch(call, action(FILE_ACTION(WATCH)), &WATCHING);
}

void envd_create_watcher(struct call *call) {
    Berth__Guest__File file = action(FILE_ACTION(KEEP_WATCH));
    file.watcher_id = call->seed.text;
    call->result = json_pack("{ss}", "watcherId", file.watcher_id);
    ask_to_watch(call, file, &EXPECT_ENTRY);
}

static void ask_of_watcher(struct call *call, Berth__Guest__Action kind,
                           const struct guest_handler *handler) {
    struct error err;
    struct fields fields = fields_open(call->body, "watcherId", &err);
    Berth__Guest__File file = action(kind);
    file.watcher_id = field_text(&fields, "watcherId", 256);
    ask(call, &fields, "path", file, handler);
}

void envd_poll_watcher(struct call *call) {
    begin_gathering(call, "events");
    ask_of_watcher(call, FILE_ACTION(POLL_WATCH), &WATCHING);
}

void envd_remove_watcher(struct call *call) {
    static const struct guest_handler HANDLER = {.response = guest_answer_ok};
    ask_of_watcher(call, FILE_ACTION(DROP_WATCH), &HANDLER);
}
