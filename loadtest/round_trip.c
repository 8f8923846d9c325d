#include "round_trip.h"

#include <nats/nats.h>

#define SUBJECT "floor"

static void on_request(natsConnection *connection, natsSubscription *subscription, natsMsg *request,
                       void *ctx) {
    (void)natsConnection_PublishString(connection, natsMsg_GetReply(request), "reply");
    natsMsg_Destroy(request);
}

/* Each connection keeps a copy of the options. */
static natsStatus connect_both(const char *url, natsConnection **asker) {
    static natsConnection *responder;
    static natsSubscription *subscription;
    natsOptions *options = NULL;
    natsStatus status = natsOptions_Create(&options) ?: natsOptions_SetURL(options, url) ?: natsOptions_SetSendAsap(options, true);
    status = status ?: natsConnection_Connect(&responder, options) ?: natsConnection_Connect(asker, options);
    natsOptions_Destroy(options);
    return status ?: natsConnection_Subscribe(&subscription, responder, SUBJECT, on_request, NULL) ?: natsConnection_Flush(responder);
}

int round_trip(const char *url, struct error *err) {
    static natsConnection *asker;
    natsMsg *reply = NULL;
    natsStatus status = asker ? NATS_OK : connect_both(url, &asker);
    status = status ?: natsConnection_RequestString(&reply, asker, SUBJECT, "request", 5000);
    natsMsg_Destroy(reply);
    return status ? error_set(err, -EIO, "NATS: %s", natsStatus_GetText(status)) : 0;
}
