/* Files and archives, streamed. At most a window of either is ever held here. */
#include "file_request.h"
#include "files.h"
#include "guest.h"

/* ---- Reading ---- */

struct download {
    const char *type;
    bool ranged, size_known;
    uint64_t left;
};

/* One range of bytes. RFC 9110 lets a server ignore any other, and send the whole file. */
static bool parse_range(const char *header, Berth__Guest__Range *range) {
    if (!header || strncasecmp(header, "bytes=", 6) != 0)
        return false;
    AUTO_FREE char *copy = xstrdup(header + 6);
    char *second = copy;
    const char *first = strsep(&second, "-");
    int64_t from = 0, to = INT64_MAX - 1;
    if (!second || (!*first && !*second) || (*first && !text_to_int(first, 0, INT64_MAX - 1, &from)) ||
        (*second && !text_to_int(second, from, INT64_MAX - 1, &to)))
        return false;
    range->from_end = !*first;
    range->offset = from;
    range->length = *first ? to - from + 1 : to;
    return true;
}

static void begin_download(struct call *call, const Berth__Guest__Extent *extent) {
    struct download *download = call->state;
    struct http_request *http = call->http;
    bool partial = download->ranged && extent->size_known;
    if (extent->length > INT64_MAX) {
        guest_misbehaved(call);
        return;
    }
    if (partial && extent->length == 0) {
        http_add_header(http, "Content-Range", "bytes */%ju", (uintmax_t)extent->file_size);
        call_fail_as(call, 416,
                     &(struct error){ERR_INVALID_REQUEST, "the Range lies past the end of the file"});
        return;
    }
    if (partial)
        http_add_header(http, "Content-Range", "bytes %ju-%ju/%ju", (uintmax_t)extent->offset,
                        (uintmax_t)(extent->offset + extent->length - 1), (uintmax_t)extent->file_size);
    if (extent->size_known)
        http_add_header(http, "Accept-Ranges", "bytes");
    /* A browser must never take a guest's file for a page of the API's origin. */
    http_add_header(http, "X-Content-Type-Options", "nosniff");
    http_begin(http, partial ? 206 : 200, download->type, extent->size_known ? (int64_t)extent->length : -1);
    http->on_drained = guest_release;
    watch_stop(&call->timer);
    download->size_known = extent->size_known;
    download->left = extent->size_known ? extent->length : UINT64_MAX;
    if (http->omit_body || download->left == 0)
        call_end_response(call);
}

static void on_download_response(struct call *call, const Berth__Guest__Response *response) {
    struct download *download = call->state;
    bool begun = call->http->responding;
    if (!begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_EXTENT) {
        begin_download(call, response->extent);
    } else if (begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_DATA &&
               response->data->bytes.len <= download->left) {
        /* A byte more than was announced would pass for the start of the connection's next response. */
        download->left -= response->data->bytes.len;
        http_write(call->http, response->data->bytes.data, response->data->bytes.len);
        if (download->left == 0)
            call_end_response(call);
        else
            stream_hold(call->stream, http_output_full(call->http));
    } else if (begun && response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE && !download->size_known) {
        call_end_response(call);
    } else {
        guest_misbehaved(call);
    }
}

void file_download(struct call *call, Berth__Guest__File file, const char *type) {
    static const struct guest_handler HANDLER = {.response = on_download_response};
    Berth__Guest__Range range = BERTH__GUEST__RANGE__INIT;
    struct download *download = call_state(call, sizeof *download, NULL);
    download->type = type;
    /* If-Range asks for the whole file unless it is unchanged, which nothing here can vouch for. */
    download->ranged =
        !http_header(call->http, "If-Range") && parse_range(http_header(call->http, "Range"), &range);
    file.range = download->ranged ? &range : NULL;
    guest_ask(call, &HANDLER, GUEST_REQUEST(FILE, file, &file));
}

static void download(struct call *call, Berth__Guest__Action action, const char *type) {
    Berth__Guest__File file = BERTH__GUEST__FILE__INIT;
    file.action = action;
    struct error err;
    if (file_from_query(call, "path user", &file, &err) < 0)
        call_fail(call, &err);
    else
        file_download(call, file, type);
}

void serve_read_file(struct call *call) {
    download(call, FILE_ACTION(READ), "application/octet-stream");
}

void serve_read_archive(struct call *call) {
    download(call, FILE_ACTION(READ_ARCHIVE), "application/x-tar");
}

void serve_read_layer(struct call *call) {
    Berth__Guest__File file = BERTH__GUEST__FILE__INIT;
    file.action = FILE_ACTION(READ_LAYER);
    struct error err;
    if (file_from_query(call, "path include", &file, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    file.user = "root";
    file.include = (char *)(query_get(&call->query, "include") ?: "");
    if (strlen(file.include) > PATH_LENGTH_MAX)
        call_failf(call, ERR_INVALID_REQUEST, "include must be at most %d bytes", PATH_LENGTH_MAX);
    else
        file_download(call, file, "application/x-tar");
}

/* ---- Writing ---- */

static void upload_more(struct call *call) {
    bool *finished = call->state;
    if (*finished)
        return;
    *finished = guest_send_buffer(call, call->http->body, call->http->body_complete);
    if (*finished)
        guest_expect_answer(call);
    http_read_more(call->http);
}

static void on_body(void *call) {
    upload_more(call);
}

static void upload(struct call *call, Berth__Guest__File *file) {
    static const struct guest_handler HANDLER = {.response = answer_entry, .writable = upload_more};
    (void)call_state(call, sizeof(bool), NULL);
    guest_open(call, &HANDLER, GUEST_REQUEST(FILE, file, file));
    call->http->on_body = on_body;
    upload_more(call);
}

static void upload_to_path(struct call *call, Berth__Guest__Action action, const char *parameters) {
    Berth__Guest__File file = BERTH__GUEST__FILE__INIT;
    file.action = action;
    struct error err;
    if (file_from_query(call, parameters, &file, &err) < 0)
        call_fail(call, &err);
    else
        upload(call, &file);
}

void serve_write_file(struct call *call) {
    upload_to_path(call, FILE_ACTION(WRITE), "path mode user");
}

void serve_write_archive(struct call *call) {
    upload_to_path(call, FILE_ACTION(WRITE_ARCHIVE), "path user");
}

void serve_write_layer(struct call *call) {
    const char *query = call->http->query;
    Berth__Guest__File file = BERTH__GUEST__FILE__INIT;
    file.action = streq(query, "merge=true")    ? FILE_ACTION(MERGE_LAYER)
                  : streq(query, "update=true") ? FILE_ACTION(UPDATE_LAYER)
                                                : FILE_ACTION(APPLY_LAYER);
    file.path = pb_bytes("/", 1);
    file.user = "root";
    if (!*query || words_have("merge=true merge=false update=true update=false", query))
        upload(call, &file);
    else
        call_failf(call, ERR_INVALID_REQUEST,
                   "the query may have one of merge and update, which are true or false");
}
