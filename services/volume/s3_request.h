/* One signed request to the bucket, with retries. Each thread keeps a connection. */
#pragma once

#include "base/fs.h"

struct s3_request {
    const char *method;
    /* NULL for the bucket itself. A key needs no escaping. */
    const char *key;
    /* Sorted, with every "=" and upper-case escapes: libcurl 7.88 signs it as it stands. May be NULL. */
    const char *query;
    const void *body;
    size_t body_size;
    /* Of the object, if `size` is set. */
    struct {
        uint64_t offset, size;
    } range;
    /* The most that the answer may hold; 0 is enough for an XML document. */
    size_t limit;

    /* The answer. The caller may supply the memory, with room for `limit`; or else frees it. */
    struct bytes answer;
    uint64_t content_length;
    char etag[128];
};

int s3_perform(struct s3_request *request, struct error *err);
/* Frees an answer that s3_perform() has allocated. */
void s3_request_done(struct s3_request *request);

/* The key as the bucket has it. */
struct path s3_full_key(const char *key);
/* The text of the next such element after *at, which it moves on; NULL if there is none. */
char *xml_next(const char **at, const char *tag);
