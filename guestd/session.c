#include "session.h"

#include "process.h"

/* A stream that reads a command's output, or only writes its input. */
struct session {
    struct observer observer; /* first, so that one converts to the other */
    struct process *process;
    struct stream *stream;
    bool reads;
    uint64_t offset;
    /* A writer's last message has come. */
    bool input_complete;
};

static void session_free(struct session *session) {
    process_unobserve(session->process, &session->observer);
    free(session);
}

static void send_next(struct session *session) {
    struct journal *journal = &session->process->journal;
    struct journal_run run = session->offset < journal->start
                                 ? (struct journal_run){.size = journal->start - session->offset}
                                 : journal_read(journal, session->offset);
    if (run.data)
        run.size = MIN(run.size, stream_chunk(session->stream));
    session->offset += run.size;
    if (!run.data) {
        Berth__Guest__Gap gap = BERTH__GUEST__GAP__INIT;
        gap.lost_bytes = run.size;
        gap.end_offset = session->offset;
        respond(session->stream, GUEST_RESPONSE(GAP, gap, &gap));
        return;
    }
    Berth__Guest__Output output = BERTH__GUEST__OUTPUT__INIT;
    output.end_offset = session->offset;
    output.stderr = run.is_stderr;
    output.data = pb_bytes(run.data, run.size);
    respond(session->stream, GUEST_RESPONSE(OUTPUT, output, &output));
}

/* May free the session. */
static void pump(struct observer *observer) {
    struct session *session = (struct session *)observer;
    struct process *process = session->process;
    bool input_full = process_input_full(process);
    stream_hold(session->stream, input_full);
    if (!session->reads) {
        if (session->input_complete && !input_full) {
            respond_end(session->stream, NULL);
            session_free(session);
        }
        return;
    }

    while (session->offset < process->journal.end && stream_writable(session->stream))
        send_next(session);
    if (session->offset < process->journal.end || !process_ended(process)) {
        process_reconsider(process);
        return;
    }
    respond(session->stream, GUEST_RESPONSE(EXITED, exited, process->info));
    stream_finish(session->stream);
    session_free(session);
}

static void on_forgotten(struct observer *observer) {
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "the sandbox has forgotten this process, to make room for newer ones");
    respond_end(((struct session *)observer)->stream, &err);
    free(observer);
}

static uint64_t position(struct observer *observer) {
    const struct session *session = (struct session *)observer;
    return session->reads && !stream_quiet(session->stream) ? session->offset : UINT64_MAX;
}

static int apply(struct session *session, const Berth__Guest__Request *request, struct error *err) {
    switch (request ? request->kind_case : BERTH__GUEST__REQUEST__KIND__NOT_SET) {
    case BERTH__GUEST__REQUEST__KIND_INPUT:
        session->input_complete = !request->input->more;
        return process_input(session->process, request->input, err);
    case BERTH__GUEST__REQUEST__KIND_SIGNAL:
        return process_signal(session->process, request->signal, err);
    case BERTH__GUEST__REQUEST__KIND_RESIZE:
        return process_resize(session->process, request->resize->terminal, err);
    default:
        return error_set(err, ERR_INVALID_REQUEST, "that request does not belong on a command's stream");
    }
}

static void handle(struct session *session, const Berth__Guest__Request *request) {
    struct error err;
    int r = apply(session, request, &err);
    if (r < 0 && !session->reads) {
        respond_end(session->stream, &err);
        session_free(session);
        return;
    }
    if (r < 0 && stream_writable(session->stream)) {
        Berth__Error notice = wire_error(&err);
        respond(session->stream, GUEST_RESPONSE(NOTICE, notice, &notice));
    }
    pump(&session->observer);
}

static void on_message(void *session, const void *data, size_t size) {
    AUTO_PB Berth__Guest__Request *request = pb_unpack(&berth__guest__request__descriptor, data, size);
    handle(session, request);
}

static void on_writable(void *session) {
    pump(session);
}

static void on_closed(void *session, const struct error *err) {
    session_free(session);
}

static struct session *session_new(struct stream *stream, struct process *process) {
    static const struct stream_handler HANDLER = {on_message, on_writable, on_closed};
    struct session *session = NEW(struct session);
    *session =
        (struct session){.observer = {pump, on_forgotten, position}, .process = process, .stream = stream};
    stream_set_handler(stream, &HANDLER, session);
    process_observe(process, &session->observer);
    return session;
}

/* Sends the process, then its output from `offset` if the caller follows it. */
static int present(struct stream *stream, struct process *process, bool follow, uint64_t offset) {
    respond(stream, GUEST_RESPONSE(PROCESS, process, process->info));
    if (!follow) {
        stream_finish(stream);
        return 0;
    }
    struct session *session = session_new(stream, process);
    session->reads = true;
    session->offset = offset;
    pump(&session->observer);
    return 0;
}

int serve_start(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    struct process *process;
    return process_start(request->start, &process, err)
               ?: present(stream, process, request->start->attach, 0);
}

int serve_attach(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    struct process *process;
    if (process_recall(request->attach->id, &process, err) < 0)
        return err->code;
    if (request->attach->offset > process->journal.end)
        return error_set(err, ERR_INVALID_REQUEST, "the process has written only %ju bytes, not %ju",
                         (uintmax_t)process->journal.end, (uintmax_t)request->attach->offset);
    return present(stream, process, true,
                   request->attach->from_end ? process->journal.end : request->attach->offset);
}

int serve_get_process(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    struct process *process;
    return process_find(request->get_process->id, &process, err) ?: present(stream, process, false, 0);
}

int serve_list_processes(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    for (struct process *process = processes_running(); process; process = process->next)
        if (!process->hidden)
            respond(stream, GUEST_RESPONSE(PROCESS, process, process->info));
    return respond_end(stream, NULL);
}

int serve_input(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    struct process *process;
    if (process_find(request->input->id, &process, err) < 0 ||
        process_admit_writer(process, request->input->data.len, err) < 0)
        return err->code;
    handle(session_new(stream, process), request);
    return 0;
}

int serve_signal(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    struct process *process;
    return process_find(request->signal->id, &process, err) ?: process_signal(process, request->signal, err)
                                                            ?: respond_end(stream, NULL);
}

int serve_resize(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    struct process *process;
    return process_find(request->resize->id, &process, err) ?: process_resize(process, request->resize->terminal, err)
                                                            ?: respond_end(stream, NULL);
}
