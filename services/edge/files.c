/* The file calls that carry no content. */
#include "files.h"

#include "file_request.h"
#include "guest.h"
#include "page.h"
#include "sse.h"

#define PATH_FIELDS "path path_base64 user"

static const struct guest_handler EXPECT_ENTRY = {.response = answer_entry},
                                  EXPECT_DONE = {.response = guest_answer_ok};

/* Adds the path and the user, and sends it unless a field was wrong. */
static void ask(struct call *call, const struct fields *fields, const char *path_key,
                Berth__Guest__File *file, const struct guest_handler *handler) {
    AUTO_BYTES struct bytes path = field_path(fields, path_key);
    file->path = pb_bytes(path.data, path.size);
    file->user = field_text(fields, "user", 63);
    if (fields->err->code < 0)
        call_fail(call, fields->err);
    else
        guest_ask(call, handler, GUEST_REQUEST(FILE, file, file));
}

static Berth__Guest__File action(Berth__Guest__Action kind) {
    Berth__Guest__File file = BERTH__GUEST__FILE__INIT;
    file.action = kind;
    return file;
}

void serve_stat(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, PATH_FIELDS, &err);
    Berth__Guest__File file = action(FILE_ACTION(STAT));
    ask(call, &fields, "path", &file, &EXPECT_ENTRY);
}

void serve_mkdir(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, PATH_FIELDS " recursive mode", &err);
    Berth__Guest__File file = action(FILE_ACTION(MKDIR));
    file.recursive = field_bool(&fields, "recursive", true);
    file.has_mode = !!field(&fields, "mode");
    if (!json_is_string(field(&fields, "mode")))
        file.mode = field_int(&fields, "mode", 0, 07777, 0);
    else if (!mode_parse(field_text(&fields, "mode", 8), &file.mode))
        field_refuse(&fields, "mode", "must be a number, or octal text such as \"0755\"");
    ask(call, &fields, "path", &file, &EXPECT_ENTRY);
}

void serve_remove(struct call *call) {
    struct error err;
    struct fields fields = fields_open(call->body, PATH_FIELDS " recursive", &err);
    Berth__Guest__File file = action(FILE_ACTION(REMOVE));
    file.recursive = field_bool(&fields, "recursive", false);
    ask(call, &fields, "path", &file, &EXPECT_DONE);
}

void serve_rename(struct call *call) {
    struct error err;
    struct fields fields =
        fields_open(call->body, "old_path old_path_base64 new_path new_path_base64 user", &err);
    AUTO_BYTES struct bytes new_path = field_path(&fields, "new_path");
    Berth__Guest__File file = action(FILE_ACTION(RENAME));
    file.new_path = pb_bytes(new_path.data, new_path.size);
    ask(call, &fields, "old_path", &file, &EXPECT_ENTRY);
}

/* ---- Listing. The cursor is the last entry's path, in hex. ---- */

struct listing {
    json_t *data;
    size_t limit;
    char cursor[2 * PATH_LENGTH_MAX + 1];
};

static void listing_done(void *listing) {
    json_decref(((struct listing *)listing)->data);
}

static void on_listed(struct call *call, const Berth__Guest__Response *response) {
    struct listing *listing = call->state;
    bool is_entry = response->kind_case == BERTH__GUEST__RESPONSE__KIND_ENTRY;
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE ||
        (is_entry && json_array_size(listing->data) == listing->limit)) {
        call_answer(call, 200, page_json(TAKE(listing->data), is_entry ? listing->cursor : ""));
    } else if (!is_entry || response->entry->path.len > PATH_LENGTH_MAX ||
               response->entry->symlink_target.len > PATH_LENGTH_MAX) {
        guest_misbehaved(call);
    } else {
        hex_encode(response->entry->path.data, response->entry->path.len, listing->cursor);
        (void)json_array_append_new(listing->data, entry_json(response->entry));
    }
}

void serve_list_files(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_listed};
    struct error err;
    struct fields fields = fields_open(call->body, PATH_FIELDS " depth recursive limit cursor", &err);
    int64_t limit = PAGE_DEFAULT;
    if (err.code == 0)
        (void)page_limit(call, &limit, &err);
    struct listing *listing = call_state(call, sizeof *listing, listing_done);
    listing->data = json_array();
    listing->limit = field_int(&fields, "limit", 1, PAGE_MAX, limit);

    const char *cursor =
        query_get(&call->query, "cursor") ?: field_text(&fields, "cursor", sizeof listing->cursor);
    uint8_t after[PATH_LENGTH_MAX];
    ssize_t after_size = hex_decode(cursor, after, sizeof after);
    if (after_size < 0)
        field_refuse(&fields, "cursor", "is not one that a list gave");

    Berth__Guest__File file = action(FILE_ACTION(LIST));
    file.depth =
        field_int(&fields, "depth", 1, DEPTH_MAX, field_bool(&fields, "recursive", false) ? DEPTH_MAX : 1);
    /* One more than the page shows whether there is another. */
    file.limit = listing->limit + 1;
    file.after = pb_bytes(after, MAX(after_size, 0));
    ask(call, &fields, "path", &file, &HANDLER);
}

/* ---- Watching ---- */

static void end_watch(struct call *call, const char *reason) {
    sse_emit_json(call, "closed", json_pack("{ss}", "reason", reason));
    call_end_response(call);
}

static void on_watch_response(struct call *call, const Berth__Guest__Response *response) {
    bool begun = call->http->responding;
    if (!begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_ENTRY) {
        call->listens = true;
        sse_begin(call);
    } else if (begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_FILE_EVENT) {
        json_t *event = json_object();
        json_set_path(event, "path", response->file_event->path);
        (void)json_object_set_new(
            event, "kind",
            json_text(pb_enum_name(&berth__guest__change__descriptor, response->file_event->change).text));
        sse_emit_json(call, "file_event", event);
        stream_hold(call->stream, sse_is_full(call));
    } else if (begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE) {
        end_watch(call, "path_gone");
    } else {
        guest_misbehaved(call);
    }
}

static void on_watch_failed(struct call *call, const struct error *err) {
    if (!call->http->responding) {
        call_fail(call, err);
        return;
    }
    sse_emit_json(call, "error", error_json(err));
    end_watch(call, "error");
}

void serve_watch(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_watch_response, .failed = on_watch_failed};
    Berth__Guest__File file = action(FILE_ACTION(WATCH));
    struct error err;
    if (file_from_query(call, "path recursive user", &file, &err) < 0)
        call_fail(call, &err);
    else
        guest_ask(call, &HANDLER, GUEST_REQUEST(FILE, file, &file));
}
