#include "dispatch.h"

#include <unistd.h>

#include "boot.h"
#include "files.h"
#include "identity.h"
#include "session.h"
#include "stats.h"
#include "tunnel.h"

void respond(struct stream *stream, const Berth__Guest__Response *response) {
    stream_send(stream, &response->base);
}

int respond_end(struct stream *stream, const struct error *err) {
    Berth__Error reason = err ? wire_error(err) : (Berth__Error)BERTH__ERROR__INIT;
    respond(stream, err ? GUEST_RESPONSE(ERROR, error, &reason) : GUEST_RESPONSE(DONE, done, PB_EMPTY));
    stream_finish(stream);
    return 0;
}

static int serve_ping(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    return respond_end(stream, NULL);
}

static int serve_prepare(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    if (boot_prepare(request->prepare->file_system_bytes, err) < 0)
        return err->code;
    sync();
    return respond_end(stream, NULL);
}

static int serve_configure(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    if (*request->configure->sandbox_id)
        stats_start();
    return identity_apply(request->configure, err) ?: respond_end(stream, NULL);
}

static serve_fn *const SERVERS[] = {
    [BERTH__GUEST__REQUEST__KIND_PING] = serve_ping,
    [BERTH__GUEST__REQUEST__KIND_PREPARE] = serve_prepare,
    [BERTH__GUEST__REQUEST__KIND_CONFIGURE] = serve_configure,
    [BERTH__GUEST__REQUEST__KIND_START] = serve_start,
    [BERTH__GUEST__REQUEST__KIND_ATTACH] = serve_attach,
    [BERTH__GUEST__REQUEST__KIND_LIST_PROCESSES] = serve_list_processes,
    [BERTH__GUEST__REQUEST__KIND_GET_PROCESS] = serve_get_process,
    [BERTH__GUEST__REQUEST__KIND_INPUT] = serve_input,
    [BERTH__GUEST__REQUEST__KIND_SIGNAL] = serve_signal,
    [BERTH__GUEST__REQUEST__KIND_RESIZE] = serve_resize,
    [BERTH__GUEST__REQUEST__KIND_FILE] = serve_file,
    [BERTH__GUEST__REQUEST__KIND_CONNECT] = serve_connect,
    [BERTH__GUEST__REQUEST__KIND_STATS] = serve_stats,
};

static void on_first_message(void *stream, const void *data, size_t size) {
    AUTO_PB Berth__Guest__Request *request = pb_unpack(&berth__guest__request__descriptor, data, size);
    serve_fn *serve =
        request && (size_t)request->kind_case < COUNT(SERVERS) ? SERVERS[request->kind_case] : NULL;
    struct error err;
    if (!serve)
        error_set(&err, ERR_FAILED_PRECONDITION, "this sandbox's guestd is too old for that request");
    if (!serve || serve(stream, request, &err) < 0)
        respond_end(stream, &err);
}

void dispatch_accept(struct stream *stream) {
    static const struct stream_handler FIRST = {.message = on_first_message};
    stream_set_handler(stream, &FIRST, stream);
}
