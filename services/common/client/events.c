#include "client/events.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "model/wire_error.h"

enum {
    LINE_MAX_BYTES = 16 << 20,
    RETRY_PAUSE_US = 200000
};

struct reader {
    event_taker_fn *take;
    void *ctx;
    int outcome;
    struct evbuffer *lines;
    /* Of the last whole event, and of the one that is arriving. */
    struct id last_id, next_id;
    int64_t opened_at, heard_at;
};

static int take_line(struct reader *reader, const char *line, struct error *err) {
    const char *id = skip_prefix(line, "id: "), *data = skip_prefix(line, "data: ");
    if (id && text_is(id, DIGITS, 1, 20))
        reader->next_id = id_from(id);
    if (!*line || data)
        reader->last_id = reader->next_id;
    AUTO_JSON json_t *event = data ? json_loads(data, JSON_ALLOW_NUL, NULL) : NULL;
    if (event && !json_object_get(event, "id"))
        (void)json_object_set_new(event, "id", json_string(reader->last_id.text));
    return event ? reader->take(reader->ctx, event, err) : 0;
}

static int on_data(void *arg, const void *data, size_t size, struct error *err) {
    struct reader *reader = arg;
    if (evbuffer_get_length(reader->lines) > LINE_MAX_BYTES || evbuffer_add(reader->lines, data, size) < 0)
        return error_set(err, -EPROTO, "an event is too long");
    reader->heard_at = clock_monotonic_ms();
    for (char *line; !reader->outcome && (line = evbuffer_readln(reader->lines, NULL, EVBUFFER_EOL_CRLF));
         free(line))
        reader->outcome = take_line(reader, line, err);
    return reader->outcome;
}

static int on_progress(void *arg, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
    const struct reader *reader = arg;
    return clock_monotonic_ms() - MAX(reader->opened_at, reader->heard_at) > EVENTS_SILENCE_MS;
}

static int read_stream(struct reader *reader, const char *path, struct error *err) {
    AUTO(request_done) struct request request = {0};
    if (request_prepare(&request, "GET", path, NULL, err) < 0)
        return err->code;
    if (*reader->last_id.text)
        request_add_header(&request, "Last-Event-ID: %s", reader->last_id.text);
    reader->next_id = reader->last_id;
    (void)evbuffer_drain(reader->lines, evbuffer_get_length(reader->lines));
    (void)curl_easy_setopt(request.curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    (void)curl_easy_setopt(request.curl, CURLOPT_XFERINFODATA, reader);
    (void)curl_easy_setopt(request.curl, CURLOPT_NOPROGRESS, 0L);
    reader->opened_at = clock_monotonic_ms();
    return request_stream(&request, on_data, reader, err);
}

int events_follow(const char *path, event_taker_fn *take, void *ctx, struct error *err) {
    AUTO_BUFFER struct evbuffer *lines = checked(evbuffer_new());
    struct reader reader = {take, ctx, .lines = lines};
    int r;
    while (((r = read_stream(&reader, path, err)) == ERR_UNREACHABLE || r == ERR_SERVICE_UNAVAILABLE) &&
           !reader.outcome && reader.heard_at &&
           clock_monotonic_ms() - reader.heard_at < EVENTS_RECONNECT_FOR_MS)
        (void)usleep(RETRY_PAUSE_US);
    return r;
}
