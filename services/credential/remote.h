/* One JSON request to Vault or AWS. It blocks, for a few seconds at most. */
#pragma once

#include "base/text.h"
#include "json/json.h"

/* Starts out zeroed, apart from the first three. */
struct remote_call {
    /* For messages. A server that has just failed to answer is not tried again for a moment. */
    struct remote *remote;
    const char *method, *url;
    struct strings headers;
    /* To sign with SigV4: the service's name. */
    const char *aws_service;
    const char *ca_file;

    long status;
    json_t *answer;
};
#define AUTO_CALL AUTO(remote_call_done) struct remote_call
void remote_call_done(struct remote_call *call);

struct remote {
    const char *name;
    _Atomic int64_t silent_at;
};

int remote_prepare(struct error *err);
/* Takes `body` over, which may be NULL. Fails, with -EAGAIN, only if no answer comes. */
int remote_perform(struct remote_call *call, json_t *body, struct error *err);

/* Bytes as a base64 string, and back. */
json_t *json_base64(struct bytes data);
int json_read_base64(const json_t *object, const char *key, struct bytes *out, struct error *err);
/* The caller wipes *out. */
int json_read_secret(const json_t *object, const char *key, struct bytes *out, struct error *err);
