/* What the routes of files share: a request to the guest, and entries as JSON. */
#pragma once

#include "call.h"
#include "guest.pb-c.h"
#include "json/fields.h"

#define FILE_ACTION(name) BERTH__GUEST__ACTION__ACTION_##name
enum {
    PATH_LENGTH_MAX = 4095,
    DEPTH_MAX = 256
};

/* From the query's `path`, `user`, `mode` and `recursive`, of which only `known` may be there. It borrows
 * from the call. */
int file_from_query(const struct call *call, const char *known, Berth__Guest__File *file, struct error *err);

/* From `key`, or from `key`_base64 for a name that is not UTF-8. The caller frees it. */
struct bytes field_path(const struct fields *fields, const char *key);
/* Octal, as "755" or "0755". */
bool mode_parse(const char *text, uint32_t *mode);

/* Sets `key`, and also `key`_base64 if the bytes are not UTF-8. */
void json_set_path(json_t *object, const char *key, ProtobufCBinaryData path);
json_t *entry_json(const Berth__Guest__Entry *entry);

/* Answers with what a read gives, or the part that the Range header asks for. */
void file_download(struct call *call, Berth__Guest__File file, const char *type);
/* Answers with the guest's entry. */
void answer_entry(struct call *call, const Berth__Guest__Response *response);
