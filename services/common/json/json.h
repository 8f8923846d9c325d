/* Helpers for jansson. */
#pragma once

#include <jansson.h>

#include "base/base.h"

DEFINE_CLEANUP(json_t, json_decref)
#define AUTO_JSON AUTO(json_decref_at)

/* A string from any bytes: what is not UTF-8 becomes U+FFFD. */
json_t *json_lossy(const void *data, size_t size);
json_t *json_text(const char *text);
/* null for an empty text, or for the time 0. */
json_t *json_text_or_null(const char *text);
json_t *json_time(int64_t time);

/* On one line, for the caller to free. */
char *json_line(const json_t *value);

/* A member of a trusted object: "" or 0 if it is missing or of another type. */
const char *json_member_text(const json_t *object, const char *key);
int64_t json_member_int(const json_t *object, const char *key);

/* About how many values a text holds. Parsed, each takes a hundred times its least size. */
size_t json_count_marks(const char *text, size_t size);

json_t *json_texts(char *const *texts, size_t count);
/* An object as people save one: after a byte order mark, or not there at all, which is an empty one. */
int json_read_object(struct bytes text, json_t **out, struct error *err);

/* For a program whose JSON holds secrets: from then on jansson clears what it frees. */
void json_wipe_on_free(void);
