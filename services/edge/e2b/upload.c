/*
 * envd's POST /files. The body goes through gzip and the multipart reader, as far as it has those, to one
 * guest stream for each file in turn. Each stage holds about one buffer.
 */
#include <zlib.h>

#include "file_request.h"
#include "guest.h"
#include "handlers.h"
#include "http/multipart.h"
#include "rpc.h"

#define METADATA_HEADER "X-Metadata-"

enum {
    FILES_MAX = 10000,
    NAMES_BYTES_MAX = 2 << 20,
    METADATA_BYTES_MAX = 4096,
    /* Of all that is not a file's content. */
    SKIPPED_MAX = 1 << 20
};

struct upload {
    struct id user;
    json_t *metadata;
    bool is_packed, is_multipart;
    z_stream zlib;
    /* The last member of the gzip stream is whole. */
    bool at_rest;
    struct multipart parser;
    /* Unpacked, and of that the current file's. */
    struct evbuffer *plain, *content;
    bool file_complete, file_sent;
    /* The second is what the answer holds of paths and metadata. */
    size_t skipped, named;
};

static void upload_done(void *arg) {
    struct upload *upload = arg;
    if (upload->is_packed)
        (void)inflateEnd(&upload->zlib);
    multipart_done(&upload->parser);
    evbuffer_free(upload->plain);
    evbuffer_free(upload->content);
    json_decref(upload->metadata);
}

/* 1 if more may be had at once. */
static int unpack(struct upload *upload, struct evbuffer *body, struct error *err) {
    if (!upload->is_packed)
        return evbuffer_add_buffer(upload->plain, body);
    z_stream *zlib = &upload->zlib;
    size_t size = evbuffer_get_contiguous_space(body) ?: evbuffer_get_length(body);
    if (upload->at_rest && (size == 0 || inflateReset(zlib) != Z_OK))
        return 0;
    struct evbuffer_iovec room;
    (void)evbuffer_reserve_space(upload->plain, STREAM_CHUNK, &room, 1);
    zlib->next_in = evbuffer_pullup(body, (ev_ssize_t)size);
    zlib->avail_in = size;
    zlib->next_out = room.iov_base;
    zlib->avail_out = STREAM_CHUNK;
    int r = inflate(zlib, Z_NO_FLUSH);
    room.iov_len = STREAM_CHUNK - zlib->avail_out;
    (void)evbuffer_commit_space(upload->plain, &room, 1);
    (void)evbuffer_drain(body, size - zlib->avail_in);
    upload->at_rest = r == Z_STREAM_END;
    if (r != Z_OK && r != Z_STREAM_END && r != Z_BUF_ERROR)
        return error_set(err, ERR_INVALID_REQUEST, "the body is not gzip: %s", zlib->msg ?: "it is damaged");
    return r != Z_BUF_ERROR;
}

static call_fn pump;

static void on_written(struct call *call, const Berth__Guest__Response *response) {
    struct upload *upload = call->state;
    if (response->kind_case != BERTH__GUEST__RESPONSE__KIND_ENTRY || !upload->file_sent ||
        response->entry->path.len > PATH_LENGTH_MAX) {
        guest_misbehaved(call);
        return;
    }
    upload->named += protobuf_c_message_get_packed_size(&response->base);
    AUTO_JSON json_t *entry = entry_json(response->entry);
    (void)json_array_append_new(call->result,
                                json_pack("{sO sO ss sO*}", "name", json_object_get(entry, "name"), "path",
                                          json_object_get(entry, "path"), "type", "file", "metadata",
                                          json_object_size(upload->metadata) ? upload->metadata : NULL));
    stream_close(TAKE(call->stream));
    watch_stop(&call->timer);
    upload->file_sent = upload->file_complete = false;
    (upload->is_multipart ? pump : call_answer_result)(call);
}

static int open_file(struct call *call, const char *path, struct error *err) {
    static const struct guest_handler HANDLER = {.response = on_written, .writable = pump};
    struct upload *upload = call->state;
    if (!*path || strlen(path) > PATH_LENGTH_MAX)
        return error_set(err, ERR_INVALID_REQUEST, "a file needs a path of 1 to %d bytes", PATH_LENGTH_MAX);
    if (json_array_size(call->result) == (query_get(&call->query, "path") ? 1 : FILES_MAX))
        return error_set(err, ERR_INVALID_REQUEST, "one request writes at most %d files, and with `path` one",
                         FILES_MAX);
    if (upload->named > NAMES_BYTES_MAX)
        return error_set(err, ERR_INVALID_REQUEST, "the files' paths and metadata are more than %d bytes",
                         NAMES_BYTES_MAX);
    AUTO_JSON json_t *holder = json_pack("{sO}", "metadata", upload->metadata);
    struct fields fields = fields_open(holder, "metadata", err);
    AUTO(pairs_done) struct pairs metadata = field_pairs(&fields, "metadata");
    Berth__Guest__File file = BERTH__GUEST__FILE__INIT;
    file.action = FILE_ACTION(WRITE);
    file.e2b = true;
    file.path = pb_bytes(path, strlen(path));
    file.user = upload->user.text;
    file.metadata = metadata.items;
    file.n_metadata = metadata.count;
    file.flush_follows = !query_get(&call->query, "path");
    guest_open(call, &HANDLER, GUEST_REQUEST(FILE, file, &file));
    return 0;
}

enum {
    WAITS,
    GOES_ON,
    OVER
};

static int take_plain(struct call *call, struct error *err) {
    struct upload *upload = call->state;
    size_t before = evbuffer_get_length(upload->plain);
    if (!upload->is_multipart)
        return evbuffer_add_buffer(upload->content, upload->plain) == 0 && before ? GOES_ON : WAITS;
    int event = multipart_read(&upload->parser, upload->plain, upload->content, err);
    if (!call->stream || event == MULTIPART_OVER) {
        upload->skipped += before - MIN(before, evbuffer_get_length(upload->plain));
        (void)evbuffer_drain(upload->content, SIZE_MAX);
    }
    if (event == MULTIPART_BEGAN && upload->parser.filename) {
        upload->skipped -= before - evbuffer_get_length(upload->plain);
        return open_file(call, query_get(&call->query, "path") ?: upload->parser.filename, err) ?: GOES_ON;
    }
    if (upload->skipped > SKIPPED_MAX)
        return error_set(err, ERR_INVALID_REQUEST, "the body has more than %d bytes outside its files",
                         SKIPPED_MAX);
    upload->file_complete = call->stream && event == MULTIPART_ENDED;
    if (event == MULTIPART_OVER)
        return OVER;
    return event < 0                                                          ? event
           : event != MULTIPART_WAITS || evbuffer_get_length(upload->content) ? GOES_ON
                                                                              : WAITS;
}

static int advance(struct call *call, struct error *err) {
    struct upload *upload = call->state;
    struct http_request *http = call->http;
    if (call->stream && !upload->file_sent &&
        (upload->file_sent = guest_send_buffer(call, upload->content, upload->file_complete)))
        guest_expect_answer(call);
    if (upload->file_complete || evbuffer_get_length(upload->content))
        return WAITS;
    int unpacked =
        evbuffer_get_length(upload->plain) < HTTP_BUFFER_FULL ? unpack(upload, http->body, err) : 1;
    int taken = unpacked < 0 ? unpacked : take_plain(call, err);
    if (taken < 0 || taken == GOES_ON || unpacked)
        return taken < 0 ? taken : GOES_ON;
    http_read_more(http);
    if (!http->body_complete)
        return WAITS;
    if ((upload->is_packed && !upload->at_rest) || (upload->is_multipart && taken != OVER))
        return error_set(err, ERR_INVALID_REQUEST, "the body ends too soon for its %s",
                         upload->is_multipart && taken != OVER ? "parts" : "gzip");
    upload->file_complete = true;
    return upload->is_multipart ? OVER : GOES_ON;
}

static void on_flushed(struct call *call, const Berth__Guest__Response *response) {
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE)
        call_answer_result(call);
    else
        guest_misbehaved(call);
}

/* Without `path` there may be thousands of files, so they are synced together. */
static void finish_parts(struct call *call) {
    static const struct guest_handler HANDLER = {.response = on_flushed};
    call->http->on_body = NULL;
    if (query_get(&call->query, "path"))
        call_answer_result(call);
    else
        guest_ask(call, &HANDLER, GUEST_REQUEST(FLUSH, flush, PB_EMPTY));
}

static void pump(struct call *call) {
    struct error err;
    int r = GOES_ON;
    while (r == GOES_ON)
        r = advance(call, &err);
    if (r < 0)
        call_fail(call, &err);
    else if (r == OVER && json_array_size(call->result) == 0)
        call_failf(call, ERR_INVALID_REQUEST, "the body has no part with a filename");
    else if (r == OVER)
        finish_parts(call);
}

static void on_body(void *call) {
    pump(call);
}

static int read_metadata(const struct http_request *http, json_t *out, struct error *err) {
    size_t size = 0;
    for (const struct http_header *header = http->headers; header < http->headers + http->header_count;
         header++) {
        if (strncasecmp(header->name, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
            continue;
        AUTO_FREE char *key = text_lower(xstrdup(header->name + strlen(METADATA_HEADER)));
        size += strlen(key) + strlen(header->value);
        if (!*key || size > METADATA_BYTES_MAX ||
            json_object_set_new(out, key, json_string(header->value)) < 0)
            return error_set(err, ERR_INVALID_REQUEST,
                             "metadata must be at most %d bytes of UTF-8, and each have a key",
                             METADATA_BYTES_MAX);
    }
    return 0;
}

static int prepare(struct call *call, struct upload *upload, struct error *err) {
    const char *type = http_header(call->http, "Content-Type") ?: "",
               *encoding = http_header(call->http, "Content-Encoding") ?: "identity";
    upload->is_multipart = strncasecmp(type, "multipart/", strlen("multipart/")) == 0;
    if (strcasecmp(encoding, "identity") != 0 &&
        !(upload->is_packed =
              strcasecmp(encoding, "gzip") == 0 && inflateInit2(&upload->zlib, 16 + MAX_WBITS) == Z_OK))
        return error_set(err, ERR_INVALID_REQUEST, "the only Content-Encoding is gzip");
    if (rpc_user(call, &upload->user, err) < 0 || read_metadata(call->http, upload->metadata, err) < 0)
        return err->code;
    return upload->is_multipart ? multipart_start(&upload->parser, type, err)
                                : open_file(call, query_get(&call->query, "path") ?: "", err);
}

void envd_upload(struct call *call) {
    struct upload *upload = call_state(call, sizeof *upload, upload_done);
    *upload = (struct upload){
        .metadata = json_object(), .plain = checked(evbuffer_new()), .content = checked(evbuffer_new())};
    call->result = json_array();
    call->http->on_body = on_body;
    call->http->on_gone = call_end;
    struct error err;
    if (http_client_gone(call->http))
        call_end(call);
    else if (prepare(call, upload, &err) < 0)
        call_fail(call, &err);
    else
        pump(call);
}
