#include "qmp.h"

#include "base/loop.h"
#include "base/sock.h"

enum {
    LINE_MAX_BYTES = 128 * 1024,
    PENDING_MAX = 16,
    /* Stopping a guest waits for its disk, however busy the host's is. */
    ANSWER_MS = 600000
};

struct qmp {
    int fd;
    struct evbuffer *in;
    struct watch reading, next_line, deadline;
    /* QEMU answers in order. */
    qmp_fn *pending[PENDING_MAX];
    size_t asked, answered;
    const struct qmp_handler *handler;
    void *ctx;
};

static void on_broken(void *arg) {
    struct qmp *qmp = arg;
    watch_stop(&qmp->reading);
    watch_stop(&qmp->next_line);
    watch_stop(&qmp->deadline);
    qmp->handler->closed(qmp->ctx);
}

static void on_answer(struct qmp *qmp, const json_t *message) {
    qmp_fn *fn = qmp->pending[qmp->answered++ % PENDING_MAX];
    if (qmp->answered == qmp->asked)
        watch_stop(&qmp->deadline);
    const json_t *result = json_object_get(message, "return");
    struct error err;
    error_set(&err, -EIO, "QEMU: %s", json_member_text(json_object_get(message, "error"), "desc"));
    if (fn)
        fn(qmp->ctx, result, result ? NULL : &err);
}

/* One line a turn of the loop, with the callback last, since that may free the client. */
static void on_input(void *arg) {
    struct qmp *qmp = arg;
    AUTO_FREE char *line = evbuffer_readln(qmp->in, NULL, EVBUFFER_EOL_CRLF);
    if (!line) {
        int got = evbuffer_read(qmp->in, qmp->fd, -1);
        if (got == 0 || (got < 0 && errno != EAGAIN) || evbuffer_get_length(qmp->in) > LINE_MAX_BYTES)
            on_broken(qmp);
        else if (got > 0)
            watch_after(&qmp->next_line, 0, on_input, qmp);
        return;
    }
    watch_after(&qmp->next_line, 0, on_input, qmp);
    AUTO_JSON json_t *message = json_loads(line, JSON_ALLOW_NUL, NULL);
    if (json_object_get(message, "event"))
        qmp->handler->event(qmp->ctx, json_member_text(message, "event"));
    else if (!json_object_get(message, "QMP") && qmp->answered < qmp->asked)
        on_answer(qmp, message);
}

struct qmp *qmp_new(int fd, const struct qmp_handler *handler, void *ctx) {
    struct qmp *qmp = NEW(struct qmp);
    *qmp = (struct qmp){.fd = fd, .in = checked(evbuffer_new()), .handler = handler, .ctx = ctx};
    watch_fd(&qmp->reading, fd, EV_READ, on_input, qmp);
    qmp_execute(qmp, "qmp_capabilities", NULL, NULL);
    return qmp;
}

void qmp_free(struct qmp *qmp) {
    if (!qmp)
        return;
    watch_stop(&qmp->reading);
    watch_stop(&qmp->next_line);
    watch_stop(&qmp->deadline);
    close_at(&qmp->fd);
    evbuffer_free(qmp->in);
    free(qmp);
}

void qmp_execute(struct qmp *qmp, const char *command, json_t *arguments, qmp_fn *fn) {
    assert(qmp->asked - qmp->answered < PENDING_MAX);
    qmp->pending[qmp->asked++ % PENDING_MAX] = fn;
    AUTO_JSON json_t *message = json_pack("{ss so*}", "execute", command, "arguments", arguments);
    AUTO_FREE char *text = json_line(message);
    /* A few short commands always fit in the socket's buffer. */
    bool sent = sock_send(qmp->fd, text, strlen(text), NULL) == (ssize_t)strlen(text);
    watch_after(&qmp->deadline, sent ? ANSWER_MS : 0, on_broken, qmp);
}
