#include "file_request.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "crypto/crypto.h"
#include "guest.h"

bool mode_parse(const char *text, uint32_t *mode) {
    text = skip_prefix(text, "0o") ?: text;
    *mode = strtoul(text, NULL, 8);
    return text_is(text, "01234567", 1, 5) && *mode <= 07777;
}

int file_from_query(const struct call *call, const char *known, Berth__Guest__File *file, struct error *err) {
    const struct query *query = &call->query;
    for (size_t i = 0; i < query->count; i++) {
        if (!words_have(known, query->params[i].name))
            return error_set(err, ERR_INVALID_REQUEST, "%.100s is not a known query parameter; there are: %s",
                             query->params[i].name, known);
    }
    const char *path = query_get(query, "path") ?: "", *mode = query_get(query, "mode"),
               *recursive = query_get(query, "recursive") ?: "false";
    if (!*path || strlen(path) > PATH_LENGTH_MAX)
        return error_set(err, ERR_INVALID_REQUEST, "the query needs a path of 1 to %d bytes",
                         PATH_LENGTH_MAX);
    file->path = pb_bytes(path, strlen(path));
    file->user = (char *)(query_get(query, "user") ?: "");
    if (strlen(file->user) > 63)
        return error_set(err, ERR_INVALID_REQUEST, "user must be at most 63 bytes");
    if ((file->has_mode = !!mode) && !mode_parse(mode, &file->mode))
        return error_set(err, ERR_INVALID_REQUEST, "mode must be octal, such as 644 or 0755");
    file->recursive = strcasecmp(recursive, "true") == 0 || streq(recursive, "1");
    if (!file->recursive && strcasecmp(recursive, "false") != 0 && !streq(recursive, "0") && *recursive)
        return error_set(err, ERR_INVALID_REQUEST, "recursive must be true or false");
    return 0;
}

struct bytes field_path(const struct fields *fields, const char *key) {
    AUTO_FREE char *encoded_key = xasprintf("%s_base64", key);
    bool encoded = field(fields, encoded_key);
    struct bytes path = field_bytes(fields, encoded ? encoded_key : key, encoded);
    if (path.size == 0 || path.size > PATH_LENGTH_MAX || memchr(path.data, '\0', path.size))
        field_refuse(fields, key, "must be 1 to %d bytes without a NUL", PATH_LENGTH_MAX);
    return path;
}

void json_set_path(json_t *object, const char *key, ProtobufCBinaryData path) {
    (void)json_object_set_new(object, key, json_lossy(path.data, path.len));
    if (utf8_valid(path.data, path.len))
        return;
    AUTO_FREE char *encoded_key = xasprintf("%s_base64", key);
    AUTO_FREE char *encoded = base64_encode(path.data, path.len);
    (void)json_object_set_new(object, encoded_key, json_text(encoded));
}

static const char *file_type(uint32_t mode) {
    return S_ISREG(mode)    ? "file"
           : S_ISDIR(mode)  ? "directory"
           : S_ISLNK(mode)  ? "symlink"
           : S_ISFIFO(mode) ? "fifo"
           : S_ISSOCK(mode) ? "socket"
                            : "device";
}

json_t *entry_json(const Berth__Guest__Entry *entry) {
    size_t name_at = entry->path.len;
    while (name_at > 0 && entry->path.len > 1 && entry->path.data[name_at - 1] != '/')
        name_at--;
    name_at = entry->path.len > 1 ? name_at : 0;
    json_t *json = json_object();
    json_set_path(json, "path", entry->path);
    (void)json_object_update_new(
        json,
        json_pack(
            "{so ss sI si so sI sI sn}", "name",
            json_lossy(name_at ? entry->path.data + name_at : entry->path.data, entry->path.len - name_at),
            "file_type", file_type(entry->mode), "size_bytes", (json_int_t)entry->size, "mode",
            (int)(entry->mode & 07777), "modified_at", json_text(clock_format(entry->modified_at).text),
            "owner_uid", (json_int_t)entry->uid, "owner_gid", (json_int_t)entry->gid, "symlink_target"));
    if (S_ISLNK(entry->mode))
        json_set_path(json, "symlink_target", entry->symlink_target);
    return json;
}

void answer_entry(struct call *call, const Berth__Guest__Response *response) {
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_ENTRY)
        call_answer(call, 200, entry_json(response->entry));
    else
        guest_misbehaved(call);
}
