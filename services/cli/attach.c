#include "attach.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/clock.h"
#include "base/fs.h"
#include "cli.h"
#include "client/events.h"
#include "crypto/crypto.h"
#include "model/wire_error.h"

enum {
    INPUT_CHUNK = 384 * 1024,
    EVENT_MAX = 1 << 20,
    RETRY_PAUSE_MS = 200,
    /* This many Ctrl-Cs within IMPATIENT_MS end a command that ignores them. */
    IMPATIENT_COUNT = 3,
    IMPATIENT_MS = 2000,
};

/* A request that is sent again after a failure. */
struct transfer {
    struct request request;
    bool active;
    int64_t retry_at;
};

struct attachment {
    char process_path[160];
    struct id process_id;
    CURLM *multi;
    bool has_terminal;

    struct transfer events;
    struct evbuffer *lines;
    int64_t output_offset, heard_at;
    bool output_broken[2];

    struct transfer input;
    /* The request's body that has yet to be confirmed. */
    json_t *pending_input;
    int64_t input_offset;
    bool input_over;

    /* -1 until the command has ended. */
    int exit_code;
    struct error failure;
};

static const int CAUGHT[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH};
static int signal_pipe[2] = {-1, -1};

static void on_signal(int number) {
    int saved = errno;
    (void)!write(signal_pipe[1], &(uint8_t){number}, 1);
    errno = saved;
}

void attach_catch_signals(void) {
    if (pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return;
    for (size_t i = 0; i < COUNT(CAUGHT); i++) {
        /* Without SA_RESTART, so that a signal also gets through a write to a stalled stdout. */
        struct sigaction before;
        if (sigaction(CAUGHT[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            (void)sigaction(CAUGHT[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
    }
}

static int next_signal(void) {
    uint8_t number;
    return read(signal_pipe[0], &number, 1) == 1 ? number : 0;
}

void attach_release_signals(void) {
    for (size_t i = 0; i < COUNT(CAUGHT); i++) {
        struct sigaction before;
        if (sigaction(CAUGHT[i], NULL, &before) == 0 && before.sa_handler == on_signal)
            (void)signal(CAUGHT[i], SIG_DFL);
    }
    for (int number; (number = next_signal());)
        (void)raise(number);
    close_at(&signal_pipe[0]);
    close_at(&signal_pipe[1]);
}

json_t *terminal_size(void) {
    struct winsize size = {0};
    for (int fd = 0; fd < 3 && ioctl(fd, TIOCGWINSZ, &size) < 0; fd++)
        continue;
    return json_pack("{si si}", "cols", size.ws_col ?: 80, "rows", size.ws_row ?: 24);
}

/* Takes `body` over. A command that has just ended refuses, which is no failure. */
static void steer(struct attachment *attachment, const char *verb, json_t *body) {
    struct error err;
    if (api("POST", PATH("%s:%s", attachment->process_path, verb), body, NULL, &err) == ERR_UNREACHABLE &&
        !streq(verb, "resize"))
        attachment->failure = err;
    json_decref(body);
}

static bool is_impatient(void) {
    static int64_t first_at, count;
    if (clock_monotonic_ms() - first_at > IMPATIENT_MS) {
        first_at = clock_monotonic_ms();
        count = 0;
    }
    return ++count >= IMPATIENT_COUNT;
}

static void forward_signals(struct attachment *attachment) {
    for (int number; (number = next_signal());) {
        if (number == SIGWINCH && attachment->has_terminal)
            steer(attachment, "resize", terminal_size());
        else if (number == SIGINT && is_impatient())
            steer(attachment, "kill", json_object());
        /* An interactive shell ignores the others, and would keep this process for ever. */
        else if (number != SIGWINCH)
            steer(attachment, "signal",
                  json_pack("{si}", "signal", attachment->has_terminal ? SIGHUP : number));
    }
}

/* ---- Output ---- */

static void write_output(struct attachment *attachment, int fd, const uint8_t *data, size_t size) {
    bool *broken = &attachment->output_broken[fd == STDERR_FILENO];
    while (size > 0 && !*broken && attachment->failure.code == 0) {
        ssize_t written = write(fd, data, size);
        if (written < 0 && errno == EAGAIN) {
            (void)poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, RETRY_PAUSE_MS);
        } else if (written < 0 && errno != EINTR) {
            *broken = true;
            int cause = errno;
            steer(attachment, "signal", json_pack("{si}", "signal", SIGPIPE));
            if (cause != EPIPE)
                error_set(&attachment->failure, -cause, "cannot write the output: %s", strerror(cause));
        }
        data += MAX(written, 0);
        size -= MAX(written, 0);
        if (size > 0)
            forward_signals(attachment);
    }
}

static void on_event(struct attachment *attachment, const json_t *event) {
    const char *type = json_member_text(event, "type"), *text = json_member_text(event, "data_base64");
    AUTO_BYTES struct bytes data = {0};
    if ((streq(type, "stdout") || streq(type, "stderr")) && base64_decode(text, strlen(text), &data)) {
        write_output(attachment, streq(type, "stdout") ? STDOUT_FILENO : STDERR_FILENO, data.data, data.size);
        attachment->output_offset = json_member_int(event, "seq");
    } else if (streq(type, "resync_required")) {
        cli_note("%jd bytes of output were lost", (intmax_t)json_member_int(event, "lost_bytes"));
    } else if (streq(type, "process_exited")) {
        const char *status = json_member_text(event, "status");
        if (streq(status, "timed_out") || streq(status, "oom_killed"))
            cli_note("the command %s", streq(status, "timed_out") ? "timed out" : "ran out of memory");
        attachment->exit_code = (int)(json_member_int(event, "exit_code") & 255);
    } else if (streq(type, "error") && !json_is_true(json_object_get(event, "retryable"))) {
        error_set(&attachment->failure, ERR_OPERATION_FAILED, "%s", json_member_text(event, "message"));
    }
}

static size_t on_event_data(char *data, size_t unit, size_t size, void *arg) {
    struct attachment *attachment = arg;
    struct request *request = &attachment->events.request;
    struct evbuffer *to = request_succeeded(request) ? attachment->lines : request->answer;
    if (evbuffer_get_length(to) > EVENT_MAX || evbuffer_add(to, data, size) < 0)
        return 0;
    if (to != attachment->lines)
        return size;
    for (char *line; (line = evbuffer_readln(to, NULL, EVBUFFER_EOL_LF)); free(line)) {
        const char *payload = skip_prefix(line, "data: ");
        AUTO_JSON json_t *event = payload ? json_loads(payload, 0, NULL) : NULL;
        if (event)
            on_event(attachment, event);
    }
    attachment->heard_at = clock_monotonic_ms();
    return size;
}

static void begin(struct attachment *attachment, struct transfer *transfer) {
    transfer->active = curl_multi_add_handle(attachment->multi, transfer->request.curl) == CURLM_OK;
}

static void halt(struct attachment *attachment, struct transfer *transfer) {
    if (TAKE_AS(transfer->active, false))
        (void)curl_multi_remove_handle(attachment->multi, transfer->request.curl);
}

static void follow_events(struct attachment *attachment) {
    struct request *request = &attachment->events.request;
    if (request_prepare(request, "GET", PATH("/v1/sessions/%s/events", attachment->process_id.text), NULL,
                        &attachment->failure) < 0)
        return;
    request_add_header(request, "Last-Event-ID: %jd", (intmax_t)attachment->output_offset);
    (void)curl_easy_setopt(request->curl, CURLOPT_WRITEFUNCTION, on_event_data);
    (void)curl_easy_setopt(request->curl, CURLOPT_WRITEDATA, attachment);
    (void)evbuffer_drain(attachment->lines, evbuffer_get_length(attachment->lines));
    begin(attachment, &attachment->events);
}

/* ---- Input ---- */

static void read_input(struct attachment *attachment) {
    static uint8_t buffer[INPUT_CHUNK];
    ssize_t got = read(STDIN_FILENO, buffer, sizeof buffer);
    if (got < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    attachment->input_over = got <= 0;
    AUTO_FREE char *text = base64_encode(buffer, MAX(got, 0));
    attachment->pending_input =
        json_pack("{so sI sb}", "data_base64", json_string_nocheck(text), "offset",
                  (json_int_t)attachment->input_offset, "close", attachment->input_over);
    attachment->input_offset += MAX(got, 0);
}

static void send_input(struct attachment *attachment) {
    if (request_prepare(&attachment->input.request, "POST", PATH("%s:input", attachment->process_path),
                        attachment->pending_input, &attachment->failure) == 0)
        begin(attachment, &attachment->input);
}

/* ---- The loop ---- */

static void on_transfer_over(struct attachment *attachment, struct transfer *transfer, CURLcode code) {
    struct error err;
    halt(attachment, transfer);
    int r = request_result(&transfer->request, code, NULL, &err);
    bool passing = r == ERR_UNREACHABLE || r == ERR_SERVICE_UNAVAILABLE || r == ERR_RATE_LIMITED;
    if (transfer == &attachment->input && !passing) {
        /* A refusal means that the command wants no more. If it is worse, the events will say so. */
        json_decref(TAKE(attachment->pending_input));
        attachment->input_over |= r < 0;
        return;
    }
    transfer->retry_at = clock_monotonic_ms() + RETRY_PAUSE_MS;
    if (r < 0 && !passing)
        attachment->failure = err;
}

static void turn(struct attachment *attachment) {
    int64_t now = clock_monotonic_ms();
    if (now - attachment->heard_at > EVENTS_RECONNECT_FOR_MS)
        error_set(&attachment->failure, ERR_UNREACHABLE, "lost the server; %s may still be running",
                  attachment->process_id.text);
    if (attachment->events.active &&
        now - MAX(attachment->heard_at, attachment->events.retry_at) > EVENTS_SILENCE_MS)
        on_transfer_over(attachment, &attachment->events, CURLE_OPERATION_TIMEDOUT);
    if (!attachment->events.active && now >= attachment->events.retry_at)
        follow_events(attachment);
    if (attachment->pending_input && !attachment->input.active && now >= attachment->input.retry_at)
        send_input(attachment);

    bool wants_input = !attachment->input_over && !attachment->pending_input;
    struct curl_waitfd extra[] = {{signal_pipe[0], CURL_WAIT_POLLIN, 0}, {STDIN_FILENO, CURL_WAIT_POLLIN, 0}};
    (void)curl_multi_poll(attachment->multi, extra, 1 + wants_input, RETRY_PAUSE_MS, NULL);
    /* Time spent stopped, by Ctrl-Z or a laptop's lid, is not the server's silence. */
    if (clock_monotonic_ms() - now > EVENTS_SILENCE_MS / 3)
        attachment->heard_at = clock_monotonic_ms();
    forward_signals(attachment);
    /* libcurl does not pass on a hang-up, which is how a pipe ends. */
    if (wants_input && poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0)
        read_input(attachment);

    (void)curl_multi_perform(attachment->multi, &(int){0});
    for (CURLMsg *message; (message = curl_multi_info_read(attachment->multi, &(int){0}));)
        on_transfer_over(attachment,
                         message->easy_handle == attachment->input.request.curl ? &attachment->input
                                                                                : &attachment->events,
                         message->data.result);
}

static void attachment_done(struct attachment *attachment) {
    halt(attachment, &attachment->events);
    halt(attachment, &attachment->input);
    request_done(&attachment->events.request);
    request_done(&attachment->input.request);
    (void)curl_multi_cleanup(attachment->multi);
    evbuffer_free(attachment->lines);
    json_decref(attachment->pending_input);
}

int attach_run(const struct id *sandbox_id, const json_t *command, struct error *err) {
    for (int number; (number = next_signal());)
        if (number != SIGWINCH)
            return 128 + number;
    AUTO_JSON json_t *started = NULL;
    if (api("POST", PATH("/v1/sandboxes/%s/commands", sandbox_id->text), command, &started, err) < 0)
        return err->code;

    AUTO(attachment_done)
    struct attachment attachment = {.process_id = id_from(json_member_text(started, "process_id")),
                                    .multi = checked(curl_multi_init()),
                                    .has_terminal = json_object_get(command, "pty"),
                                    .lines = checked(evbuffer_new()),
                                    .heard_at = clock_monotonic_ms(),
                                    .input_over = !json_is_true(json_object_get(command, "stdin")),
                                    .exit_code = -1};
    FORMAT(attachment.process_path, "/v1/sandboxes/%s/processes/%s", sandbox_id->text,
           attachment.process_id.text);

    /* In raw mode every key, Ctrl-C included, is the guest terminal's to interpret. */
    struct termios cooked, raw;
    bool is_raw = attachment.has_terminal && !attachment.input_over && tcgetattr(STDIN_FILENO, &cooked) == 0;
    if (is_raw) {
        raw = cooked;
        cfmakeraw(&raw);
        (void)tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
    }
    while (attachment.exit_code < 0 && attachment.failure.code == 0)
        turn(&attachment);
    if (is_raw)
        (void)tcsetattr(STDIN_FILENO, TCSADRAIN, &cooked);
    *err = attachment.failure;
    return attachment.failure.code ?: attachment.exit_code;
}
