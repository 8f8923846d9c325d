#include "manage.h"

#include "base/clock.h"
#include "bus/bus.h"
#include "channel/message.h"
#include "subjects.h"

enum {
    /* A rewrap makes several calls to a key's holder. */
    ANSWER_MS = 30000,
    KEY_MS = 2000,
    RETRY_MS = 100,
    PATIENCE_MS = 3000
};

struct errand {
    Berth__Manage *request;
    call_fn *then;
    int64_t patient_until;
};

static const struct error SILENT = {ERR_SERVICE_UNAVAILABLE, "berth-credential does not answer"};

static void errand_done(void *arg) {
    struct errand *errand = arg;
    if (errand->request->action_case == BERTH__MANAGE__ACTION_PUT && errand->request->put->sealed_value.len)
        explicit_bzero(errand->request->put->sealed_value.data, errand->request->put->sealed_value.len);
    pb_free(errand->request);
}

static void on_answer(void *arg, const struct bus_message *message, const struct error *failure) {
    struct call *call = arg;
    call_fn *then = ((struct errand *)call->state)->then;
    AUTO_PB Berth__Refused *reply =
        message ? pb_unpack(&berth__refused__descriptor, message->data, message->size) : NULL;
    struct error err = SILENT;
    if (!reply || (reply->error && error_from_wire(&err, reply->error) < 0)) {
        call_fail(call, &err);
        return;
    }
    call_drop_state(call);
    then(call);
}

static task_fn ask_for_key;

static void on_key(void *arg, const struct bus_message *message, const struct error *failure) {
    struct call *call = arg;
    const struct errand *errand = call->state;
    AUTO_PB Berth__Certified *reply =
        message ? pb_unpack(&berth__certified__descriptor, message->data, message->size) : NULL;
    if (!reply || reply->seal_key.len != SEAL_KEY_SIZE) {
        if (clock_monotonic_ms() < errand->patient_until)
            watch_after(&call->timer, RETRY_MS, ask_for_key, call);
        else
            call_fail(call, &SILENT);
        return;
    }
    if (!errand->request->action_case) {
        errand->then(call);
        return;
    }
    Berth__Manage request = *errand->request;
    Berth__PutCredential put;
    AUTO_BYTES struct bytes sealed = {0};
    struct error err;
    if (request.action_case == BERTH__MANAGE__ACTION_PUT && request.put->sealed_value.len) {
        put = *TAKE_AS(request.put, &put);
        if (seal(reply->seal_key.data, put.id, (struct bytes){put.sealed_value.data, put.sealed_value.len},
                 &sealed, &err) < 0) {
            call_fail(call, &err);
            return;
        }
        put.sealed_value = pb_bytes(sealed.data, sealed.size);
    }
    bus_request(SUBJECT(SUBJECT_MANAGE, call->organization_id.text), &request.base, ANSWER_MS, on_answer,
                call);
}

/* Also shows that the service is there, so that the request itself need never be repeated. */
static void ask_for_key(void *call) {
    bus_request(SUBJECT_ROOT, &PB_EMPTY->base, KEY_MS, on_key, call);
}

void manage_submit(struct call *call, Berth__Manage *request, call_fn *then) {
    request->project_id = call->project_id.text;
    request->actor = call->key_id.text;
    AUTO(bytes_wipe) struct bytes packed = pb_pack(&request->base);
    *(struct errand *)call_state(call, sizeof(struct errand), errand_done) =
        (struct errand){checked(pb_unpack(&berth__manage__descriptor, packed.data, packed.size)), then,
                        clock_monotonic_ms() + PATIENCE_MS};
    ask_for_key(call);
}

void manage_await(struct call *call, call_fn *then) {
    manage_submit(call, &(Berth__Manage)BERTH__MANAGE__INIT, then);
}
