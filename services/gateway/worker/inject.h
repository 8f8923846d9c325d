/*
 * Adds credentials to a request, and keeps them out of its answer. Only a request inside TLS gets any, and
 * that goes only to an origin whose certificate has been verified. One that needs a credential never goes
 * without it.
 */
#pragma once

#include "decoder.h"
#include "leases.h"
#include "mask.h"
#include "request.h"

enum {
    /* Of a body that a field may have to be filled in. */
    FORM_MAX = 256 * 1024,
    INJECTED_MAX = NEEDLES_MAX / SECRET_FORMS
};

struct injection {
    struct secret *secrets[INJECTED_MAX];
    size_t count;
    struct mask mask;
    /* Set while a compressed answer is under way. Its body goes through this, and then the mask. */
    struct decoder *decoder;
    /* What the origin is to be asked for; NULL if that is the request's own path. */
    char *path;
    bool changed_body;
};
/* Both take NULL, which is a request that got nothing. */
void injection_free(struct injection *injection);
bool injection_permitted(const struct injection *injection);

/* A request that has been admitted. The head and the body are changed in place. */
struct outgoing {
    const struct request *request;
    struct http_head *head;
    struct evbuffer *body;
    bool complete;
};

enum readiness {
    INJECT_REFUSED = -1,
    /* It is to be tried again at the next step. */
    INJECT_AWAITS_LEASE,
    INJECT_AWAITS_BODY,
    INJECT_DONE,
};
/* Changes nothing until it is done, and then sets *out if it has added anything. */
enum readiness inject(const struct connection *connection, struct outgoing outgoing, struct injection **out,
                      struct refusal *refusal);

/*
 * Masks an answer's head. That of a compressed answer loses the fields that describe the compressed bytes,
 * and 1 is returned. Fails if a body is to follow that cannot be decompressed.
 */
int injection_screen(struct injection *injection, struct http_head *head, int status, bool has_body,
                     struct refusal *refusal);
void injection_mask_trailers(const struct injection *injection, struct http_head *trailers);

/* Decompresses and masks the next piece of the body. Returns as decoder_read() does. */
ssize_t injection_decode(struct injection *injection, struct evbuffer *out);
