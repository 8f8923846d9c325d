#include "bus/streams.h"

#include "bus/jetstream.h"
#include "settings/settings.h"

enum {
    ACK_WAIT_MS = 2000
};

static int jetstream_error(natsStatus status, const char *name, struct error *err) {
    if (status == NATS_OK)
        return 0;
    return error_set(err, -EAGAIN, "cannot set up %s in JetStream: %s", name,
                     nats_GetLastError(NULL) ?: natsStatus_GetText(status));
}

int bus_ensure_stream(const struct bus_stream *stream, struct error *err) {
    /* An operator may have tuned one that exists. */
    jsStreamInfo *existing = NULL;
    natsStatus status = js_GetStreamInfo(&existing, bus_jetstream(), stream->name, NULL, NULL);
    jsStreamInfo_Destroy(existing);
    if (status != NATS_NOT_FOUND)
        return jetstream_error(status, stream->name, err);

    jsStreamConfig config;
    (void)jsStreamConfig_Init(&config);
    config.Name = stream->name;
    config.Subjects = (const char *[]){stream->subject};
    config.SubjectsLen = 1;
    config.Retention = stream->work_queue ? js_WorkQueuePolicy : js_LimitsPolicy;
    config.Discard = stream->work_queue ? js_DiscardNew : js_DiscardOld;
    config.MaxAge = stream->max_age_ms * 1000000;
    config.MaxBytes = stream->max_bytes;
    config.MaxMsgsPerSubject = stream->max_per_subject;
    config.DiscardNewPerSubject = stream->max_per_subject > 0;
    config.Replicas = setting_int("bus.replicas");
    return jetstream_error(js_AddStream(NULL, bus_jetstream(), &config, NULL, NULL), stream->name, err);
}

int bus_ensure_consumer(const char *stream, const char *name, const char *filter, const char *deliver_to,
                        int64_t max_unacknowledged, struct error *err) {
    jsConsumerInfo *existing = NULL;
    natsStatus status = js_GetConsumerInfo(&existing, bus_jetstream(), stream, name, NULL, NULL);
    if (existing && existing->Config->MaxAckPending < max_unacknowledged) {
        existing->Config->MaxAckPending = max_unacknowledged;
        status = js_UpdateConsumer(NULL, bus_jetstream(), stream, existing->Config, NULL, NULL);
    }
    jsConsumerInfo_Destroy(existing);
    if (status != NATS_NOT_FOUND)
        return jetstream_error(status, name, err);

    jsConsumerConfig config;
    (void)jsConsumerConfig_Init(&config);
    config.Durable = name;
    config.DeliverGroup = name;
    config.DeliverSubject = deliver_to;
    config.FilterSubject = filter;
    config.AckPolicy = js_AckExplicit;
    config.AckWait = (int64_t)ACK_WAIT_MS * 1000000;
    config.MaxAckPending = max_unacknowledged;
    return jetstream_error(js_AddConsumer(NULL, bus_jetstream(), stream, &config, NULL, NULL), name, err);
}
