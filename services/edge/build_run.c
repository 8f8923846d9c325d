#include "build_run.h"

#include <sys/un.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/sock.h"
#include "build_record.h"
#include "builds.h"
#include "launcher.h"
#include "settings/settings.h"

#define OPTIONS_HEADER "X-Build-Options"

enum {
    /* Output is written once this long after it came, and at least a sign of life that often. */
    GATHER_MS = 50,
    RECORD_MS = 5000,
    UNRECORDED_MAX = 1 << 20,
    REPORT_MAX = 1 << 20
};

struct build {
    /* What is known, and what a worker is writing. */
    struct build_news news, written;
    bool with_worker, stale, shared;
    /* Until it has been answered. */
    struct call *call;
    struct bufferevent *channel;
    int lifeline;
    uint64_t body_size;
    struct watch record_timer, deadline;
    struct waiter cancel;
};

static char socket_name[8];
/* Shared ones are counted apart, since other builds wait for them. */
static int64_t build_counts[2];

int builds_listen(struct error *err) {
    /* Without a name the kernel gives it an abstract one. */
    struct sockaddr_un address = {AF_UNIX};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(fd, (struct sockaddr *)&address, sizeof(sa_family_t)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0)
        return error_errno(err, "cannot listen for builders");
    FORMAT(socket_name, "%s", address.sun_path + 1);
    launcher_watch();
    return TAKE_FD(fd);
}

struct id build_cancel_topic(const char *build_id) {
    struct id topic;
    FORMAT(topic.text, "cancel_%s", skip_prefix(build_id, BUILD_ID_PREFIX) ?: "");
    return topic;
}

static void kill_builder(struct build *build) {
    close_at(&build->lifeline);
    if (!build->channel)
        return;
    bufferevent_free(TAKE(build->channel));
    watch_stop(&build->deadline);
    build_counts[build->shared]--;
}

static void build_free(struct build *build) {
    kill_builder(build);
    watch_stop(&build->record_timer);
    waiter_stop(&build->cancel);
    evbuffer_free(build->news.log);
    evbuffer_free(build->written.log);
    free(build);
}

/* ---- The record ---- */

static void record(void *arg);

static void record_soon(struct build *build) {
    if (!TAKE_AS(build->stale, true) && !build->with_worker)
        watch_after(&build->record_timer, GATHER_MS, record, build);
}

static void end(struct build *build, const char *state, const struct error *err) {
    if (!build->channel)
        return;
    kill_builder(build);
    if (!build->shared && !*build->news.name) {
        struct call *call = build->call;
        build_free(build);
        call_fail(call, err);
        return;
    }
    build->news.state = state;
    build->news.failure = err ? *err : (struct error){0};
    record_soon(build);
}

static void record_in_thread(struct db *db, void *build) {
    build_record(db, &((struct build *)build)->written);
}

static void on_recorded(void *arg, const struct error *err) {
    struct build *build = arg;
    struct build_news *written = &build->written;
    struct call *call = TAKE(build->call);
    build->with_worker = false;
    if (err)
        log_warning("%s: %s", written->id.text, err->message);
    else
        written->is_new = build->news.is_new = false;
    if (call && err)
        call_failf(call, ERR_SERVICE_UNAVAILABLE, "the database is not available");
    else if (call)
        build_answer(call, &written->id, 202);
    if (!err) {
        (void)evbuffer_drain(written->log, SIZE_MAX);
        events_nudge(written->id.text);
    }
    if (err ? written->is_new || err->code != -EAGAIN
            : written->disowned || !streq(written->state, "running")) {
        build_free(build);
        builds_sweep();
        return;
    }
    if (build->channel && !err)
        (void)bufferevent_enable(build->channel, EV_READ);
    watch_after(&build->record_timer, err ? SECOND_MS : build->stale ? GATHER_MS : RECORD_MS, record, build);
    if (!err && written->canceled)
        end(build, "canceled", &(struct error){ERR_OPERATION_FAILED, "it was canceled"});
}

static void record(void *arg) {
    struct build *build = arg;
    struct evbuffer *log = build->written.log;
    (void)evbuffer_add_buffer(log, build->news.log);
    build->written = build->news;
    build->written.log = log;
    build->stale = false;
    build->with_worker = true;
    db_transact(record_in_thread, on_recorded, build);
}

static void on_nudge(void *build, const Berth__Event *event) {
    record_soon(build);
}

/* ---- The builder ---- */

static void accept_request(struct build *build, const char *name) {
    struct call *call = build->call;
    call->http->on_body = call->http->on_gone = NULL;
    FORMAT(build->news.name, "%s", name);
    waiter_start(&build->cancel, build_cancel_topic(build->news.id.text).text, on_nudge, build);
    record(build);
}

/* False once the build has ended. */
static bool take_report(struct build *build, const json_t *report) {
    const json_t *text = json_object_get(report, "log");
    struct build_news *news = &build->news;
    struct error err;
    news->retry_after_s = json_member_int(report, "retry_after_s") ?: news->retry_after_s;
    if (json_object_get(report, "error")) {
        error_set(&err, (int)json_member_int(report, "code"), "%s", json_member_text(report, "error"));
        end(build, "failed", &err);
        return false;
    }
    if (!build->shared && !*news->name) {
        if (*json_member_text(report, "accepted"))
            accept_request(build, json_member_text(report, "accepted"));
        return true;
    }
    if (json_object_get(report, "digest")) {
        FORMAT(news->digest, "%s", json_member_text(report, "digest"));
        end(build, "succeeded", NULL);
        return false;
    }
    if (json_object_get(report, "step"))
        FORMAT(news->step, "%s", json_member_text(report, "step"));
    (void)evbuffer_add(news->log, json_string_value(text) ?: "", json_string_length(text));
    news->log_end += (int64_t)json_string_length(text);
    news->log_lines += count_lines(json_string_value(text), json_string_length(text));
    record_soon(build);
    return true;
}

static void on_readable(struct bufferevent *channel, void *arg) {
    struct build *build = arg;
    struct evbuffer *input = bufferevent_get_input(channel);
    for (char *next; (next = evbuffer_readln(input, NULL, EVBUFFER_EOL_LF));) {
        AUTO_FREE char *line = next;
        AUTO_JSON json_t *report = json_loads(line, JSON_ALLOW_NUL, NULL);
        if (!take_report(build, report))
            return;
    }
    if (evbuffer_get_length(input) > REPORT_MAX)
        end(build, "failed", &(struct error){ERR_INTERNAL, "its builder's report is too long"});
    else if (evbuffer_get_length(build->news.log) > UNRECORDED_MAX)
        (void)bufferevent_disable(channel, EV_READ);
}

/* A builder that refuses the body stops reading it, and has still to say why. */
static void on_channel_event(struct bufferevent *channel, short what, void *build) {
    if (what & BEV_EVENT_READING)
        end(build, "failed", &(struct error){ERR_INTERNAL, "its builder ended unexpectedly"});
}

static void on_deadline(void *build) {
    struct error err;
    error_set(&err, ERR_OPERATION_FAILED, "it took more than %s, which is build.timeout_s",
              duration_format(setting_int("build.timeout_s") * SECOND_MS).text);
    end(build, "failed", &err);
}

static int check_size(int64_t size, struct error *err) {
    int64_t limit = setting_int("build.max_input_mib");
    if (size > limit * (int64_t)MIB)
        return error_set(err, ERR_INVALID_REQUEST,
                         "the body is larger than %jd MiB, which is build.max_input_mib", (intmax_t)limit);
    return 0;
}

static void pass_body(void *arg) {
    struct call *call = arg;
    struct build *build = *(struct build **)call->state;
    struct http_request *http = call->http;
    struct evbuffer *output = bufferevent_get_output(build->channel);
    struct error err;
    if (!http->body_complete && http_client_gone(http)) {
        end(build, "failed", &(struct error){ERR_INVALID_REQUEST, "the body was cut off"});
        return;
    }
    if (evbuffer_get_length(output) >= HTTP_BUFFER_FULL)
        return;
    size_t size = evbuffer_get_length(http->body);
    if (call->upload_hash)
        sha256_stream_add(call->upload_hash, evbuffer_pullup(http->body, -1), size);
    (void)evbuffer_add_buffer(output, http->body);
    if (check_size((int64_t)(build->body_size += size), &err) < 0)
        end(build, "failed", &err);
    else if (!http->body_complete)
        http_read_more(http);
    else if (evbuffer_get_length(output) == 0)
        (void)shutdown(bufferevent_getfd(build->channel), SHUT_WR);
}

static void on_drained(struct bufferevent *channel, void *arg) {
    struct build *build = arg;
    if (build->shared)
        (void)shutdown(bufferevent_getfd(channel), SHUT_WR);
    else if (!*build->news.name)
        pass_body(build->call);
}

static struct build *build_new(const struct call *call, bool shared) {
    struct build *build = NEW(struct build);
    *build = (struct build){.news = {.organization_id = call->organization_id,
                                     .project_id = call->project_id,
                                     .state = "running",
                                     .is_new = !shared,
                                     .log = checked(evbuffer_new())},
                            .written.log = checked(evbuffer_new()),
                            .shared = shared,
                            .lifeline = -1};
    return build;
}

/* Takes `order` over, and adds what every builder is told. */
static int start_builder(struct build *build, const char *key, json_t *order, struct error *err) {
    AUTO_JSON json_t *whole = order;
    struct builder_ends ends = {-1, -1};
    int64_t *count = &build_counts[build->shared];
    if (*count >= setting_int("build.max_at_once"))
        return error_set(err, ERR_RATE_LIMITED, "%jd %s are running already", (intmax_t)*count,
                         build->shared ? "pulls" : "builds");
    if (launcher_run(&ends, err) < 0)
        return err->code;
    ++*count;
    build->channel = checked(bufferevent_socket_new(loop_base(), ends.channel, BEV_OPT_CLOSE_ON_FREE));
    build->lifeline = ends.lifeline;
    (void)json_object_update_new(
        whole, json_pack("{ss ss ss}", "id", build->news.id.text, "socket", socket_name, "key", key));
    AUTO_FREE char *line = json_line(whole);
    (void)evbuffer_add_printf(bufferevent_get_output(build->channel), "%s\n", line);
    bufferevent_setcb(build->channel, on_readable, on_drained, on_channel_event, build);
    (void)bufferevent_enable(build->channel, EV_READ);
    watch_after(&build->deadline, setting_int("build.timeout_s") * SECOND_MS, on_deadline, build);
    return 0;
}

void serve_build(struct call *call) {
    struct http_request *http = call->http;
    struct error err;
    if (check_size(http->content_length, &err) < 0) {
        call_fail_as(call, 413, &err);
        return;
    }
    struct build *build = *(struct build **)call_state(call, sizeof build, NULL) = build_new(call, false);
    build->call = call;
    FORMAT(build->news.id.text, BUILD_ID_PREFIX "%s", call->seed.text);
    bool is_json = strncasecmp(http_header(http, "Content-Type") ?: "", "application/json", 16) == 0;
    const char *options = http_header(http, OPTIONS_HEADER);
    if (start_builder(
            build, call->credential,
            json_pack("{sb so}", "has_archive", options && !is_json, "options", json_text(options ?: "")),
            &err) < 0) {
        build_free(build);
        call_fail(call, &err);
        return;
    }
    http->on_body = http->on_gone = pass_body;
    pass_body(call);
}

void build_run_shared(const struct call *call, const struct id *build_id, json_t *options) {
    struct build *build = build_new(call, true);
    build->news.id = *build_id;
    waiter_start(&build->cancel, build_cancel_topic(build_id->text).text, on_nudge, build);
    if (start_builder(build, call->credential, json_pack("{so}", "shared", options), &build->news.failure) <
        0)
        build->news.state = "failed";
    record_soon(build);
}
