#include "guest.h"

#include "base/fs.h"
#include "base/text.h"
#include "client/events.h"
#include "http/url.h"
#include "model/wire_error.h"
#include "report.h"
#include "secrets.h"

enum {
    LINKS_MAX = 40
};

struct path guest_route(const char *sandbox_id, const char *route, const char *path) {
    AUTO_FREE char *encoded = url_encode(path);
    return path_of("/v1/sandboxes/%s/%s?user=root&path=%s", sandbox_id, route, encoded);
}

static size_t on_upload(char *buffer, size_t unit, size_t size, void *arg) {
    struct extent *left = arg;
    size = MIN(size, left->size);
    if (read_at(left->fd, buffer, size, left->offset) < 0)
        return CURL_READFUNC_ABORT;
    left->offset += size;
    left->size -= size;
    return size;
}

int guest_upload(const char *route, struct extent content, struct error *err) {
    AUTO(request_done) struct request request = {0};
    if (request_prepare(&request, "PUT", route, NULL, err) < 0)
        return err->code;
    request_set_upload(&request, on_upload, &content, (int64_t)content.size);
    return request_result(&request, curl_easy_perform(request.curl), NULL, err);
}

static int on_download(void *content, const void *data, size_t size, struct error *err) {
    const struct extent *extent = content;
    return spool_check_size(extent->offset + extent->size + size, "what is copied", err)
               ?: extent_append(content, data, size, err);
}

int guest_download(const char *route, struct extent *content, struct error *err) {
    AUTO(request_done) struct request request = {0};
    return request_prepare(&request, "GET", route, NULL, err)
               ?: request_stream(&request, on_download, content, err);
}

static size_t on_upload_from_memory(char *buffer, size_t unit, size_t size, void *arg) {
    struct bytes *left = arg;
    size = MIN(size, left->size);
    memcpy(buffer, left->data, size);
    *left = (struct bytes){left->data + size, left->size - size};
    return size;
}

int guest_write_file(const char *sandbox_id, const char *path, mode_t mode, struct bytes content,
                     struct error *err) {
    AUTO(request_done) struct request request = {0};
    if (request_prepare(&request, "PUT",
                        PATH("%s&mode=%o", guest_route(sandbox_id, "files", path).text, mode), NULL, err) < 0)
        return err->code;
    request_set_upload(&request, on_upload_from_memory, &content, (int64_t)content.size);
    return request_result(&request, curl_easy_perform(request.curl), NULL, err);
}

int guest_read_file(const char *sandbox_id, const char *path, size_t limit, struct bytes *out,
                    struct error *err) {
    AUTO_CLOSE int fd = spool_open(err);
    struct extent content = {fd};
    if (fd < 0 || guest_download(guest_route(sandbox_id, "files", path).text, &content, err) < 0)
        return err->code;
    return extent_read(content, limit, path, out, err);
}

int guest_read_layer(const char *sandbox_id, const char *path, const char *include, struct extent *archive,
                     struct error *err) {
    AUTO_FREE char *encoded_path = url_encode(path);
    AUTO_FREE char *encoded_include = url_encode(include);
    AUTO_FREE char *route = xasprintf("/v1/sandboxes/%s/layer?path=%s%s%s", sandbox_id, encoded_path,
                                      *include ? "&include=" : "", encoded_include);
    return guest_download(route, archive, err);
}

int guest_write_layer(const char *sandbox_id, enum layer_mode mode, struct extent archive,
                      struct error *err) {
    static const char *const QUERIES[] = {
        [LAYER_APPLY] = "", [LAYER_MERGE] = "?merge=true", [LAYER_UPDATE] = "?update=true"};
    return guest_upload(PATH("/v1/sandboxes/%s/layer%s", sandbox_id, QUERIES[mode]), archive, err);
}

int guest_resolve(const char *sandbox_id, const char *path, struct resolved *out, struct error *err) {
    out->path = path_clean(path);
    out->existing_length = 0;
    out->is_directory = true;
    for (int links = 0; out->path[out->existing_length];) {
        size_t start = out->existing_length + !!out->existing_length,
               end = start + strcspn(out->path + start, "/");
        if (!out->is_directory)
            return error_set(err, -EINVAL, "/%.*s is not a directory", (int)out->existing_length, out->path);
        AUTO_JSON json_t *body =
            json_pack("{ss so}", "user", "root", "path", json_text(PATH("/%.*s", (int)end, out->path)));
        AUTO_JSON json_t *entry = NULL;
        int r = api("POST", PATH("/v1/sandboxes/%s/files:stat", sandbox_id), body, &entry, err);
        if (r < 0)
            return r == ERR_NOT_FOUND ? 0 : r;
        const char *target = json_member_text(entry, "symlink_target");
        if (!*target) {
            out->existing_length = end;
            out->is_directory = streq(json_member_text(entry, "file_type"), "directory");
            continue;
        }
        if (++links > LINKS_MAX)
            return error_set(err, -EINVAL, "%.300s: %s", path, strerror(ELOOP));
        AUTO_FREE char *joined =
            xasprintf("%.*s%s%s", *target == '/' ? 0 : (int)start, out->path, target, out->path + end);
        free(TAKE_AS(out->path, path_clean(joined)));
        out->existing_length = 0;
    }
    return 0;
}

static int on_event(void *arg, const json_t *event, struct error *err) {
    const char *type = json_member_text(event, "type"), *encoded = json_member_text(event, "data_base64");
    AUTO_BYTES struct bytes output = {0};
    if (base64_decode(encoded, strlen(encoded), &output))
        secrets_mask(streq(type, "stderr"), output.data, output.size, report_output);
    if (streq(type, "error"))
        return error_set(err, ERR_OPERATION_FAILED, "%s", json_member_text(event, "message"));
    if (!streq(type, "process_exited"))
        return 0;
    int64_t code = json_member_int(event, "exit_code");
    if (streq(json_member_text(event, "status"), "oom_killed"))
        return error_set(err, ERR_OPERATION_FAILED, "it ran out of memory; give the build more");
    return code ? error_set(err, ERR_OPERATION_FAILED, "it exited with %jd", (intmax_t)code) : EVENTS_ENOUGH;
}

int guest_run(const char *sandbox_id, const json_t *command, struct error *err) {
    AUTO_JSON json_t *started = NULL;
    if (api("POST", PATH("/v1/sandboxes/%s/commands", sandbox_id), command, &started, err) < 0)
        return err->code;
    const char *id = json_member_text(started, "process_id");
    int r = events_follow(PATH("/v1/sessions/%s/events", id), on_event, NULL, err);
    secrets_mask_end(report_output);
    if (r != EVENTS_ENOUGH)
        return r ?: error_set(err, ERR_OPERATION_FAILED, "its output ended before it did");
    return api("POST", PATH("/v1/sandboxes/%s/processes/%s:kill", sandbox_id, id), NULL, NULL, err);
}
