#include "sse.h"

#include "guest.h"

enum {
    KEEP_ALIVE_MS = 15000
};

static void keep_alive(void *arg) {
    static const char COMMENT[] = ": keep-alive\n\n";
    struct call *call = arg;
    if (!sse_is_full(call))
        http_write(call->http, COMMENT, strlen(COMMENT));
}

void sse_begin(struct call *call) {
    http_add_header(call->http, "Cache-Control", "no-cache");
    http_add_header(call->http, "X-Accel-Buffering", "no");
    http_begin(call->http, 200, "text/event-stream", -1);
    call->http->is_resumable = true;
    call->http->on_drained = guest_release;
    watch_every(&call->timer, KEEP_ALIVE_MS, keep_alive, call);
}

void sse_emit(struct call *call, const char *type, const char *id, const char *json, size_t size) {
    if (!call->http->responding)
        sse_begin(call);
    char head[96];
    FORMAT(head, "event: %s\n%s%s%sdata: ", type, id ? "id: " : "", id ?: "", id ? "\n" : "");
    struct iovec parts[] = {{head, strlen(head)}, {(char *)json, size}, {"\n\n", 2}};
    http_write_parts(call->http, parts, COUNT(parts));
}

bool sse_is_full(struct call *call) {
    return http_output_full(call->http);
}

char *event_text(const char *type, json_t *fields) {
    AUTO_JSON json_t *event = json_pack("{ss}", "type", type);
    (void)json_object_update_new(event, fields);
    return json_line(event);
}

void sse_emit_json(struct call *call, const char *type, json_t *fields) {
    AUTO_FREE char *text = event_text(type, fields);
    sse_emit(call, type, NULL, text, strlen(text));
}
