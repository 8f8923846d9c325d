/*
 * Reads the fields of a JSON request. The first problem sticks, and names its field; later reads
 * give defaults. null is the same as absent. Results are borrowed from the JSON.
 */
#pragma once

#include "base/text.h"
#include "common.pb-c.h"
#include "json/json.h"

struct fields {
    const json_t *object;
    /* For messages: "" or "resources.". */
    char prefix[128];
    /* Its code is 0 until something is wrong. Nested readers share it. */
    struct error *err;
};

/* `known` lists the object's fields, space-separated. Any other is refused. */
struct fields fields_open(const json_t *object, const char *known, struct error *err);
/* Its `object` is NULL if the field is absent. */
struct fields fields_nested(const struct fields *parent, const char *key, const char *known);

/* One item of the list `key`. NULL is an empty object. */
struct fields fields_item(const struct fields *parent, const char *key, const json_t *item, size_t index,
                          const char *known);

void field_refuse(const struct fields *fields, const char *key, const char *format, ...) PRINTF(3, 4);
/* NULL if it is absent. */
const json_t *field(const struct fields *fields, const char *key);
void field_require(const struct fields *fields, const char *key);

/* "" if it is absent. It holds no NUL. */
char *field_text(const struct fields *fields, const char *key, size_t max_length);
int64_t field_int(const struct fields *fields, const char *key, int64_t min, int64_t max, int64_t fallback);
bool field_bool(const struct fields *fields, const char *key, bool fallback);
/* The index of its word in the space-separated `words`; 0 if it is absent. */
int field_choice(const struct fields *fields, const char *key, const char *words);
/* In milliseconds; 0 if it is absent. */
int64_t field_duration(const struct fields *fields, const char *key);
/* A string's own bytes, or those that it stands for in base64. The caller frees them. */
struct bytes field_bytes(const struct fields *fields, const char *key, bool base64);

/* NULL if it is absent or wrong. */
const json_t *field_list(const struct fields *fields, const char *key, size_t max);
/* Adds copies of a list's strings. */
void field_texts(const struct fields *fields, const char *key, size_t max, struct strings *out);

/* An object of strings. */
struct pairs {
    Berth__Pair **items;
    size_t count;
};
struct pairs field_pairs(const struct fields *fields, const char *key);
void pairs_done(struct pairs *pairs);
/* Borrows the pairs, and checks them as an environment. */
Berth__Environment field_environment(const struct fields *fields, struct pairs pairs);
