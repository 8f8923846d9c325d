/* events. */
#include "base/clock.h"
#include "base/fs.h"
#include "commands.h"
#include "model/wire_error.h"

enum {
    LINE_MAX_BYTES = 1 << 20,
    RETRY_PAUSE_US = 200000,
    RECONNECT_FOR_MS = 60000,
    /* Three of the server's keep-alive periods. */
    SILENCE_MS = 45000
};

struct reader {
    struct request request;
    struct evbuffer *lines;
    bool json, output_broken;
    /* Of the last whole event, and of the one that is arriving. */
    struct id last_id, next_id;
    int64_t opened_at, heard_at;
};

static void print_for_people(const json_t *event) {
    const json_t *operation = json_object_get(event, "operation"), *detail = json_object_get(event, "detail");
    const char *note = json_string_value(json_object_get(detail, "cause") ?: json_object_get(detail, "lost")
                                         ?: json_object_get(operation, "terminal_error"));
    AUTO_FREE char *line = xasprintf("%.19sZ  %s  %-15s  %-10s  %s %s%s%s%s", json_member_text(event, "time"),
                                     json_member_text(event, "sandbox_id"), json_member_text(event, "type"),
                                     json_member_text(event, "state"), json_member_text(operation, "kind"),
                                     json_member_text(operation, "state"), note ? ": " : "",
                                     json_object_get(detail, "lost") ? "lost " : "", note ?: "");
    AUTO_FREE char *safe = text_printable(line);
    puts(safe);
}

static void take_line(struct reader *reader, const char *line) {
    const char *id = skip_prefix(line, "id: "), *data = skip_prefix(line, "data: ");
    if (id && text_is(id, DIGITS, 1, 20))
        reader->next_id = id_from(id);
    if (!*line || data)
        reader->last_id = reader->next_id;
    AUTO_JSON json_t *event = data ? json_loads(data, 0, NULL) : NULL;
    if (!event)
        return;
    (void)json_object_set_new(event, "id", json_string(reader->last_id.text));
    AUTO_FREE char *text = json_line(event);
    if (reader->json)
        puts(text);
    else
        print_for_people(event);
    reader->output_broken = fflush(stdout) != 0;
}

static size_t on_data(char *data, size_t unit, size_t size, void *arg) {
    struct reader *reader = arg;
    bool is_stream = request_succeeded(&reader->request);
    struct evbuffer *buffer = is_stream ? reader->lines : reader->request.answer;
    if (evbuffer_get_length(buffer) > LINE_MAX_BYTES || evbuffer_add(buffer, data, size) < 0)
        return 0;
    reader->heard_at = is_stream ? clock_monotonic_ms() : reader->heard_at;
    for (char *line;
         !reader->output_broken && (line = evbuffer_readln(reader->lines, NULL, EVBUFFER_EOL_CRLF));
         free(line))
        take_line(reader, line);
    return reader->output_broken ? 0 : size;
}

static int on_progress(void *arg, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
    const struct reader *reader = arg;
    return clock_monotonic_ms() - MAX(reader->opened_at, reader->heard_at) > SILENCE_MS;
}

static int read_stream(struct reader *reader, const char *path, struct error *err) {
    struct request *request = &reader->request;
    if (request_prepare(request, "GET", path, NULL, err) < 0)
        return err->code;
    if (*reader->last_id.text)
        request_add_header(request, "Last-Event-ID: %s", reader->last_id.text);
    reader->next_id = reader->last_id;
    (void)evbuffer_drain(reader->lines, evbuffer_get_length(reader->lines));
    (void)curl_easy_setopt(request->curl, CURLOPT_WRITEFUNCTION, on_data);
    (void)curl_easy_setopt(request->curl, CURLOPT_WRITEDATA, reader);

    (void)curl_easy_setopt(request->curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    (void)curl_easy_setopt(request->curl, CURLOPT_XFERINFODATA, reader);
    (void)curl_easy_setopt(request->curl, CURLOPT_NOPROGRESS, 0L);
    reader->opened_at = clock_monotonic_ms();
    CURLcode code = curl_easy_perform(request->curl);
    return reader->output_broken ? 0 : request_result(request, code, NULL, err);
}

static int follow(const struct arguments *arguments, struct error *err) {
    struct id id = {0};
    const char *after = option(arguments, "after") ?: "";
    if (!text_is(after, DIGITS, 0, 18))
        return error_set(err, -EINVAL, "--after takes an event's id, or 0");
    if (arguments->words.count && sandbox_resolve(arguments->words.items[0], &id, err) < 0)
        return err->code;
    struct path path = *id.text ? path_of("/v1/sandboxes/%s/events", id.text) : path_of("/v1/events");
    AUTO_BUFFER struct evbuffer *lines = checked(evbuffer_new());
    struct reader reader = {.lines = lines, .json = option(arguments, "json"), .last_id = id_from(after)};
    int r;
    while (((r = read_stream(&reader, path.text, err)) == ERR_UNREACHABLE || r == ERR_SERVICE_UNAVAILABLE) &&
           reader.heard_at && clock_monotonic_ms() - reader.heard_at < RECONNECT_FOR_MS)
        (void)usleep(RETRY_PAUSE_US);
    request_done(&reader.request);
    return r;
}

const struct command command_events = {
    .name = "events",
    .usage = "[OPTION]... [SANDBOX]",
    .summary = "Follow the project's lifecycle events, or one sandbox's from its start",
    .options = {{"after", 0, "ID", "Begin after this event; 0 is the oldest that is kept"},
                {"json", 0, NULL, "Print a line of JSON for each"}},
    .max_words = 1,
    .run = follow,
};
