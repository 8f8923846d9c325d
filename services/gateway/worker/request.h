/* What HTTP/1 and HTTP/2 share: a message's fields, and the decision on a request. */
#pragma once

#include "connection.h"
#include "http/head.h"

/* On every answer that the gateway gives in an origin's place. */
#define REFUSAL_HEADER "x-berth-gateway"

struct field {
    const char *name, *value;
};
/* Steps through a head's fields, from a zeroed `field`. */
bool field_next(const struct http_head *head, struct field *field);
#define FIELD_FOREACH(item, head) for (struct field item = {0}; field_next(head, &item);)
/* The value of the only field of that name: NULL if there is none, and "" if there are several. */
const char *field_only(const struct http_head *head, const char *name);

/* Takes out every field of each change's name, and adds the change unless its value is NULL. Of two, the
 * later wins. */
void fields_replace(struct http_head *head, const struct field *changes, size_t count);
/* As http_head_done(), for one that holds a secret. */
void head_wipe(struct http_head *head);

struct refusal {
    int status;
    char text[1024];
};
/* Returns -1. */
int refusal_set(struct refusal *refusal, int status, const char *format, ...) PRINTF(3, 4);
/* From the connection's `trouble`. */
int refusal_for_trouble(const struct connection *connection, struct refusal *refusal);
/* The value of REFUSAL_HEADER. */
const char *refusal_kind(const struct refusal *refusal);

/* The texts are the request's own. */
struct request {
    char *method, *path;
};
void request_done(struct request *request);
bool request_permitted(const struct connection *connection, const struct request *request);

/*
 * Decides on a request, and logs a refusal. `authority` is NULL if it names no host. The first that is let
 * through on a connection without TLS settles where that leads, and dials.
 */
int request_admit(struct connection *connection, const struct request *request, const char *authority,
                  struct refusal *refusal);
/* The host in its normal form, with the port unless that is the scheme's own. */
struct authority request_authority(const struct connection *connection);
