#include "guest.h"

#include "base/fs.h"
#include "base/text.h"
#include "client/events.h"
#include "http/url.h"
#include "model/wire_error.h"
#include "report.h"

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

int guest_stat(const char *sandbox_id, const char *path, json_t **entry, struct error *err) {
    AUTO_FREE char *current = xstrdup(path);
    for (int links = 0; links < LINKS_MAX; links++) {
        AUTO_JSON json_t *body = json_pack("{ss so}", "user", "root", "path", json_text(current));
        AUTO_JSON json_t *found = NULL;
        if (api("POST", PATH("/v1/sandboxes/%s/files:stat", sandbox_id), body, &found, err) < 0)
            return err->code;
        const char *target = json_member_text(found, "symlink_target"), *at = json_member_text(found, "path");
        if (!*target) {
            *entry = TAKE(found);
            return 0;
        }
        int kept = *target == '/' ? 0 : (int)((strrchr(at, '/') ?: at) - at) + 1;
        free(TAKE_AS(current, xasprintf("%.*s%s", kept, at, target)));
    }
    return error_set(err, -EINVAL, "%.300s: %s", path, strerror(ELOOP));
}

static int on_event(void *arg, const json_t *event, struct error *err) {
    const char *type = json_member_text(event, "type"), *encoded = json_member_text(event, "data_base64");
    AUTO_BYTES struct bytes output = {0};
    if (base64_decode(encoded, strlen(encoded), &output))
        report_output(output.data, output.size);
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
    if (r != EVENTS_ENOUGH)
        return r ?: error_set(err, ERR_OPERATION_FAILED, "its output ended before it did");
    return api("POST", PATH("/v1/sandboxes/%s/processes/%s:kill", sandbox_id, id), NULL, NULL, err);
}
