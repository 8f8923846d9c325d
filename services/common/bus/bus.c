#include "bus/bus.h"

#include <nats/nats.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <unistd.h>
#include <uthash.h>

#include "base/id.h"
#include "base/log.h"
#include "bus/jetstream.h"
#include "settings/settings.h"
#include "subjects.h"

enum {
    /* Received and not yet handled, in cnats and again on the way to the loop. More is dropped. */
    BACKLOG_BYTES_MAX = 64 << 20,
    MESSAGE_OVERHEAD = 256,
    IO_BUFFER_SIZE = 256 * 1024,
    REQUESTS_MAX = 65536,
    STORE_TIMEOUT_MS = 2000,
    /* The longest that a stalled server can hold up a publish. */
    WRITE_DEADLINE_MS = 2000,
    /* Two of these without an answer, and another server is tried. */
    PING_MS = 4000,
};

DEFINE_CLEANUP(natsOptions, natsOptions_Destroy)

struct subscription {
    natsSubscription *handle;
    struct subject filter;
    bool in_group;
    bus_fn *fn;
    void *ctx;
    struct subscription *next;
};

struct delivery {
    struct subscription *subscription;
    natsMsg *message;
};

struct request {
    uint64_t serial;
    struct watch deadline;
    const char *failure;
    bus_reply_fn *fn;
    void *ctx;
    UT_hash_handle hh;
};

static struct {
    natsConnection *connection;
    jsCtx *jetstream;
    struct subject inbox;
    task_fn *on_connect;
    struct subscription *subscriptions;
    struct request *requests;
    atomic_size_t backlog;
} bus;

struct subject subject_of(const char *format, ...) {
    struct subject subject;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(subject.text, sizeof subject.text, format, args);
    va_end(args);
    return subject;
}

const char *subject_tail(const char *subject) {
    const char *dot = strrchr(subject, '.');
    return dot ? dot + 1 : subject;
}

bool bus_connected(void) {
    return natsConnection_Status(bus.connection) == NATS_CONN_STATUS_CONNECTED;
}

const char *bus_inbox(void) {
    return bus.inbox.text;
}

static size_t weight(natsMsg *message) {
    return natsMsg_GetDataLength(message) + MESSAGE_OVERHEAD;
}

/* JetStream delivers to whatever subject it is told. Its messages keep the subject that they were published
 * on. */
static bool matches(const char *filter, const char *subject) {
    for (; *filter; filter++) {
        if (*filter == '*')
            subject += strcspn(subject, ".");
        else if (*filter != *subject++)
            return false;
    }
    return !*subject;
}

static void deliver(void *arg) {
    AUTO_FREE struct delivery *delivery = arg;
    natsMsg *raw = delivery->message;
    /* The server's word that nobody was listening has no data, which would read as an empty message. */
    struct bus_message message = {.subject = natsMsg_GetSubject(raw),
                                  .reply = natsMsg_GetReply(raw) ?: "",
                                  .data = natsMsg_IsNoResponders(raw) ? NULL : natsMsg_GetData(raw) ?: "",
                                  .size = natsMsg_GetDataLength(raw)};
    if (matches(delivery->subscription->filter.text, message.subject) &&
        (message.data || delivery->subscription->ctx == &bus))
        delivery->subscription->fn(delivery->subscription->ctx, &message);
    bus.backlog -= weight(raw);
    natsMsg_Destroy(raw);
}

static void on_message_in_thread(natsConnection *connection, natsSubscription *handle, natsMsg *message,
                                 void *subscription) {
    if (bus.backlog > BACKLOG_BYTES_MAX) {
        natsMsg_Destroy(message);
        return;
    }
    bus.backlog += weight(message);
    loop_post(deliver, xmemdup(&(struct delivery){subscription, message}, sizeof(struct delivery)));
}

/*
 * cnats gives a connection up for good when the server refuses its credentials, which nats-server now
 * and then does to the first clients of an account. Only a new process gets a new connection.
 */
static _Noreturn void on_closed(natsConnection *connection, void *ctx) {
    const char *cause = "";
    (void)natsConnection_GetLastError(connection ?: bus.connection, &cause);
    log_error(
        "the bus has refused this service's credentials, has a certificate that bus.ca does not vouch for, or has closed the connection for good: %s",
        cause);
    _exit(EXIT_FAILURE);
}

static int subscribe(const char *subject, const char *group, const char *filter, bus_fn *fn, void *ctx,
                     struct error *err) {
    struct subscription *subscription = NEW(struct subscription);
    *subscription = (struct subscription){.filter = subject_of("%s", filter),
                                          .in_group = group,
                                          .fn = fn,
                                          .ctx = ctx,
                                          .next = bus.subscriptions};
    bus.subscriptions = subscription;
    natsStatus status = group ? natsConnection_QueueSubscribe(&subscription->handle, bus.connection, subject,
                                                              group, on_message_in_thread, subscription)
                              : natsConnection_Subscribe(&subscription->handle, bus.connection, subject,
                                                         on_message_in_thread, subscription);
    if (status == NATS_CONNECTION_CLOSED)
        on_closed(NULL, NULL);
    if (status != NATS_OK)
        return error_set(err, -EIO, "cannot subscribe to %s: %s", subject, natsStatus_GetText(status));
    (void)natsSubscription_SetPendingLimits(subscription->handle, BACKLOG_BYTES_MAX / MESSAGE_OVERHEAD,
                                            BACKLOG_BYTES_MAX);
    return 0;
}

int bus_subscribe(const char *subject, const char *group, bus_fn *fn, void *ctx, struct error *err) {
    return subscribe(subject, group, subject, fn, ctx, err);
}

int bus_consume(const char *deliver_to, const char *name, const char *filter, bus_fn *fn, struct error *err) {
    return subscribe(deliver_to, name, filter, fn, NULL, err);
}

void bus_leave_groups(void) {
    for (struct subscription *at = bus.subscriptions; at; at = at->next)
        if (at->in_group)
            (void)natsSubscription_Drain(at->handle);
}

bool bus_is_quiet(void) {
    for (struct subscription *at = bus.subscriptions; at; at = at->next)
        if (at->in_group && bus_connected() && natsSubscription_IsValid(at->handle))
            return false;
    return bus.backlog == 0 && (!bus.requests || !bus_connected());
}

static bool publish(const char *subject, const char *reply, struct bytes payload) {
    /* cnats would hold the message and send it after reconnecting, when it may be stale. */
    if (!bus_connected())
        return false;
    int size = (int)payload.size;
    return NATS_OK == (reply
                           ? natsConnection_PublishRequest(bus.connection, subject, reply, payload.data, size)
                           : natsConnection_Publish(bus.connection, subject, payload.data, size));
}

bool bus_publish(const char *subject, const char *reply, const ProtobufCMessage *message) {
    AUTO_BYTES struct bytes payload = pb_pack(message);
    return *subject && publish(subject, reply, payload);
}

void bus_ack(const char *reply) {
    if (*reply)
        (void)publish(reply, NULL, (struct bytes){(uint8_t *)"+ACK", 4});
}

static void request_end(struct request *request, const struct bus_message *reply) {
    struct error err;
    error_set(&err, -EAGAIN, "%s", request->failure);
    HASH_DEL(bus.requests, request);
    watch_stop(&request->deadline);
    request->fn(request->ctx, reply, reply ? NULL : &err);
    free(request);
}

static void on_request_deadline(void *request) {
    request_end(request, NULL);
}

static void on_reply(void *ctx, const struct bus_message *message) {
    uint64_t serial = strtoull(subject_tail(message->subject), NULL, 10);
    struct request *request;
    HASH_FIND(hh, bus.requests, &serial, sizeof serial, request);
    if (!request)
        return;
    request->failure = "nothing on the bus serves that request";
    request_end(request, message->data ? message : NULL);
}

void bus_request_bytes(const char *subject, struct bytes payload, int64_t timeout_ms, bus_reply_fn *fn,
                       void *ctx) {
    struct request *request = NEW(struct request);
    *request = (struct request){.failure = "no answer came over the bus", .fn = fn, .ctx = ctx};
    random_fill(&request->serial, sizeof request->serial);
    HASH_ADD(hh, bus.requests, serial, sizeof request->serial, request);
    if (HASH_COUNT(bus.requests) > REQUESTS_MAX ||
        !publish(subject, SUBJECT(SUBJECT_ANSWER, bus.inbox.text, SUBJECT("%ju", (uintmax_t)request->serial)),
                 payload)) {
        request->failure = "the bus is down or overloaded";
        timeout_ms = 0;
    }
    watch_after(&request->deadline, timeout_ms, on_request_deadline, request);
}

void bus_request(const char *subject, const ProtobufCMessage *message, int64_t timeout_ms, bus_reply_fn *fn,
                 void *ctx) {
    AUTO_BYTES struct bytes payload = pb_pack(message);
    bus_request_bytes(subject, payload, timeout_ms, fn, ctx);
}

int bus_request_now(const char *subject, const ProtobufCMessage *message, int64_t timeout_ms,
                    const ProtobufCMessageDescriptor *type, void *reply, struct error *err) {
    AUTO_BYTES struct bytes payload = pb_pack(message);
    natsMsg *answer = NULL;
    natsStatus status =
        natsConnection_Request(&answer, bus.connection, subject, payload.data, (int)payload.size, timeout_ms);
    if (status != NATS_OK)
        return error_set(err, -EAGAIN, "no answer came over the bus: %s", natsStatus_GetText(status));
    *(void **)reply = pb_unpack(type, natsMsg_GetData(answer), natsMsg_GetDataLength(answer));
    natsMsg_Destroy(answer);
    return *(void **)reply ? 0 : error_set(err, -EBADMSG, "an answer on the bus is malformed");
}

struct store {
    done_fn *done;
    void *ctx;
};

static void on_stored(void *arg, const struct bus_message *reply, const struct error *err) {
    AUTO_FREE struct store *store = arg;
    struct error refusal;
    /* The acknowledgement is JSON, with an "error" member if the stream said no. */
    if (reply && memmem(reply->data, reply->size, "\"error\"", 7)) {
        error_set(&refusal, -EAGAIN, "JetStream refused: %.*s", (int)reply->size, (const char *)reply->data);
        err = &refusal;
    }
    store->done(store->ctx, err);
}

void bus_store(const char *subject, struct bytes payload, done_fn *done, void *ctx) {
    if (done)
        bus_request_bytes(subject, payload, STORE_TIMEOUT_MS, on_stored,
                          xmemdup(&(struct store){done, ctx}, sizeof(struct store)));
    else
        (void)publish(subject, NULL, payload);
}

jsCtx *bus_jetstream(void) {
    return bus.jetstream;
}

static void on_connect_in_thread(natsConnection *connection, void *ctx) {
    log_info("connected to the bus");
    if (bus.on_connect)
        loop_post(bus.on_connect, NULL);
}

static void on_disconnect_in_thread(natsConnection *connection, void *ctx) {
    log_warning("lost the bus");
}

static void on_error_in_thread(natsConnection *connection, natsSubscription *handle, natsStatus status,
                               void *ctx) {
    const char *text = "";
    (void)natsConnection_GetLastError(connection, &text);
    log_error("bus: %s: %s", natsStatus_GetText(status), text);
}

static natsStatus set_servers(natsOptions *options) {
    AUTO(strings_done) struct strings urls = {0};
    AUTO_FREE char *list = xstrdup(setting_text("bus.url"));
    const char *roots = setting_text("bus.ca");
    bool secure = *roots;
    for (char *rest = list, *url; (url = strsep(&rest, ", "));) {
        secure |= strncasecmp(url, "tls://", 6) == 0;
        if (*url)
            strings_add(&urls, "%s", url);
    }
    natsStatus status = natsOptions_SetServers(options, (const char **)urls.items, (int)urls.count);
    if (status == NATS_OK && secure)
        status = natsOptions_SetSecure(options, true);
    return status == NATS_OK && *roots ? natsOptions_LoadCATrustedCertificates(options, roots) : status;
}

int bus_start(const char *service, task_fn *on_connect, struct error *err) {
    (void)loop_base();
    bus.on_connect = on_connect;
    bus.inbox = subject_of(SUBJECT_INBOX, service, id_new("").text);
    const char *creds = setting_text("bus.creds");

    AUTO(natsOptions_Destroy_at) natsOptions *options = NULL;
    /* One delivery thread for all subscriptions keeps their messages in the server's order. */
    natsStatus status = natsOptions_Create(&options)
                            ?: set_servers(options)
                            ?: natsOptions_SetName(options, service)
                            ?: natsOptions_SetCustomInboxPrefix(options, SUBJECT(SUBJECT_WAITING, bus.inbox.text))
                            ?: natsOptions_UseGlobalMessageDelivery(options, true)
                            ?: natsOptions_SetSendAsap(options, true) ?: natsOptions_SetIOBufSize(options, IO_BUFFER_SIZE)
                            ?: natsOptions_SetWriteDeadline(options, WRITE_DEADLINE_MS)
                            ?: natsOptions_SetMaxReconnect(options, -1)
                            ?: natsOptions_SetReconnectWait(options, 100)
                            ?: natsOptions_SetPingInterval(options, PING_MS)
                            ?: natsOptions_SetRetryOnFailedConnect(options, true, on_connect_in_thread, NULL)
                            ?: natsOptions_SetReconnectedCB(options, on_connect_in_thread, NULL)
                            ?: natsOptions_SetDisconnectedCB(options, on_disconnect_in_thread, NULL)
                            ?: natsOptions_SetClosedCB(options, on_closed, NULL)
 ?: natsOptions_SetErrorHandler(options, on_error_in_thread, NULL);
    if (status == NATS_OK && *creds)
        status = natsOptions_SetUserCredentialsFromFiles(options, creds, NULL);
    status = status ?: natsConnection_Connect(&bus.connection, options);
    if (status == NATS_OK)
        on_connect_in_thread(bus.connection, NULL);
    if (status == NATS_OK || status == NATS_NOT_YET_CONNECTED)
        status = natsConnection_JetStream(&bus.jetstream, bus.connection, NULL);
    if (status != NATS_OK)
        return error_set(err, -EINVAL, "cannot use bus.url, bus.ca and bus.creds: %s",
                         nats_GetLastError(NULL) ?: natsStatus_GetText(status));
    return bus_subscribe(SUBJECT(SUBJECT_ANSWER, bus.inbox.text, "*"), NULL, on_reply, &bus, err);
}

int bus_start_on_node(const char *service, task_fn *on_connect, struct error *err) {
    return bus_start(SUBJECT("%s.%s", service, setting_text("node.id")), on_connect, err);
}
