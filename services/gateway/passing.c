/* The errands that are passed on to berth-credential. */
#include "base/clock.h"
#include "bus/bus.h"
#include "credential.pb-c.h"
#include "errands.h"
#include "model/wire_error.h"
#include "settings/settings.h"
#include "subjects.h"

enum {
    /* Longer than it waits for a vault. */
    ANSWER_MS = 6000,
    RETRY_MS = 250,
    /* Long enough for berth-credential to be started again. */
    PATIENCE_MS = 3000,
    PUBLIC_KEY_MAX = 256
};

struct passing {
    struct errand errand;
    struct subject subject;
    ProtobufCMessage *request;
    int64_t patient_until;
    struct watch retry;
};

static void finish(struct passing *passing, Berth__Gateway__Answer answer, const struct error *err) {
    pb_free(passing->request);
    errand_finish(&passing->errand, answer, -1, err);
}

static void ask_credential(void *arg);

static void on_reply(void *arg, const struct bus_message *message, const struct error *failure) {
    struct passing *passing = arg;
    AUTO_PB Berth__Refused *reply =
        message ? pb_unpack(&berth__refused__descriptor, message->data, message->size) : NULL;
    struct error err = {ERR_SERVICE_UNAVAILABLE, "berth-credential does not answer"};
    if (!reply && passing->errand.network && clock_monotonic_ms() < passing->patient_until)
        watch_after(&passing->retry, RETRY_MS, ask_credential, passing);
    else if (!reply || (reply->error && error_from_wire(&err, reply->error) < 0))
        finish(passing, (Berth__Gateway__Answer){0}, &err);
    else
        finish(passing, (Berth__Gateway__Answer){.reply = pb_bytes(message->data, message->size)}, NULL);
}

static void ask_credential(void *arg) {
    struct passing *passing = arg;
    bus_request(passing->subject.text, passing->request, ANSWER_MS, on_reply, passing);
}

static bool pass_on(struct network *network, const Berth__Gateway__Ask *ask, struct subject subject,
                    const ProtobufCMessage *request) {
    struct passing *passing = errand_new(network, ask, sizeof *passing);
    passing->subject = subject;
    passing->request = pb_copy(request);
    passing->patient_until = clock_monotonic_ms() + PATIENCE_MS;
    ask_credential(passing);
    return true;
}

bool serve_certify(struct network *network, const Berth__Gateway__Ask *ask) {
    Berth__Certify request = BERTH__CERTIFY__INIT;
    request.sandbox_id = network->sandbox_id.text;
    request.public_key = ask->certify;
    return ask->certify.len <= PUBLIC_KEY_MAX &&
           pass_on(network, ask, subject_of(SUBJECT_CERTIFY, setting_text("node.id")), &request.base);
}

bool serve_bindings(struct network *network, const Berth__Gateway__Ask *ask) {
    Berth__BindingsQuery request = BERTH__BINDINGS_QUERY__INIT;
    request.sandbox_id = network->sandbox_id.text;
    return pass_on(network, ask, subject_of(SUBJECT_BINDINGS, setting_text("node.id")), &request.base);
}

/* Without the fields that this version does not know, and so has not checked. */
bool serve_lease(struct network *network, const Berth__Gateway__Ask *ask) {
    Berth__LeaseRequest request = *ask->lease;
    request.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&berth__lease_request__descriptor);
    request.sandbox_id = network->sandbox_id.text;
    return pass_on(network, ask, subject_of(SUBJECT_LEASE, setting_text("node.id")), &request.base);
}
