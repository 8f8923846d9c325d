#include "request.h"

#include <stdarg.h>

#include "crypto/crypto.h"
#include "model/wire_error.h"
#include "json/network.h"

bool field_next(const struct http_head *head, struct field *field) {
    const char *start = (const char *)head->fields.data;
    size_t at = field->value ? field->value + strlen(field->value) + 1 - start : 0;
    if (at >= head->fields.size)
        return false;
    field->name = start + at;
    field->value = start + MIN(at + strlen(field->name) + 1, head->fields.size);
    return true;
}

const char *field_only(const struct http_head *head, const char *name) {
    const char *found = NULL;
    FIELD_FOREACH(field, head)
    if (strcasecmp(field.name, name) == 0)
        found = found ? "" : field.value;
    return found;
}

static bool is_among(const char *name, const struct field *fields, size_t count) {
    for (size_t i = 0; i < count; i++)
        if ((*name | 0x20) == (*fields[i].name | 0x20) && strcasecmp(name, fields[i].name) == 0)
            return true;
    return false;
}

static char *append_field(char *end, struct field field) {
    return stpcpy(stpcpy(end, field.name) + 1, field.value) + 1;
}

void fields_replace(struct http_head *head, const struct field *changes, size_t count) {
    size_t room = head->fields.size + 2;
    for (size_t i = 0; i < count; i++)
        room += changes[i].value ? strlen(changes[i].name) + strlen(changes[i].value) + 2 : 0;
    char *fields = checked(malloc(room)), *end = fields;
    FIELD_FOREACH(field, head)
    if (!is_among(field.name, changes, count))
        end = append_field(end, field);
    for (size_t i = 0; i < count; i++)
        if (changes[i].value && !is_among(changes[i].name, changes + i + 1, count - i - 1))
            end = append_field(end, changes[i]);
    *end = '\0';
    bytes_wipe(&head->fields);
    head->fields = (struct bytes){(uint8_t *)fields, end - fields};
}

void head_wipe(struct http_head *head) {
    bytes_wipe(&head->fields);
    http_head_done(head);
}

int refusal_set(struct refusal *refusal, int status, const char *format, ...) {
    char text[sizeof refusal->text - 32];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    refusal->status = status;
    FORMAT(refusal->text, "Berth's gateway: %s\n", text);
    return -1;
}

int refusal_for_trouble(const struct connection *connection, struct refusal *refusal) {
    bool refused = connection->trouble.code == ERR_FORBIDDEN;
    return refusal_set(refusal, refused ? 403 : 502, "%s %s: %s", refused ? "refused" : "cannot reach",
                       request_authority(connection).text, connection->trouble.message);
}

const char *refusal_kind(const struct refusal *refusal) {
    return refusal->status >= 500 ? "failed" : "refused";
}

void request_done(struct request *request) {
    free(TAKE(request->method));
    free(TAKE(request->path));
}

bool request_permitted(const struct connection *connection, const struct request *request) {
    struct question question = {&connection->host, connection->port, WAY_HTTP, request->method,
                                request->path};
    return !request->method || rules_decide(worker_rulebook(), question).allowed;
}

struct authority request_authority(const struct connection *connection) {
    bool is_default = connection->port == (connection->secure ? 443 : 80);
    return authority_format(&connection->host, is_default ? 0 : connection->port);
}

static bool is_path(const char *path) {
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        if (*at <= ' ' || *at == '#' || *at == 0x7f)
            return false;
    return *path == '/';
}

static int refuse(const struct connection *connection, const struct host *host, const char *reason,
                  struct refusal *refusal) {
    note_refusal(host->text, connection->port, reason);
    return refusal_set(refusal, 403, "refused %s, port %d: %s", host->text, connection->port, reason);
}

int request_admit(struct connection *connection, const struct request *request, const char *authority,
                  struct refusal *refusal) {
    struct host host;
    int port = 0;
    if (!authority)
        host = *connection->host.text ? connection->host : host_from_address(connection->aimed_at);
    else if (!authority_parse(authority, &host, &port))
        return refusal_set(refusal, 400, "the request does not name one host");
    if (streq(request->method, "CONNECT"))
        return refuse(connection, &host, "CONNECT is not passed on; the sandbox needs no proxy setting",
                      refusal);
    if (!is_path(request->path))
        return refusal_set(refusal, 400, "the request's target is not a path");
    if ((*connection->host.text && !streq(host.text, connection->host.text)) ||
        (port && port != connection->port))
        return refuse(connection, &host, "the request names another host or port than its connection does",
                      refusal);

    struct question question = {&host, connection->port, WAY_HTTP, request->method, request->path};
    struct verdict verdict = rules_decide(worker_rulebook(), question);
    if (!verdict.allowed) {
        AUTO_FREE char *reason = verdict_explain(worker_rulebook(), question, verdict);
        return refuse(connection, &host, reason, refusal);
    }
    if (connection->trouble.code < 0)
        return refusal_for_trouble(connection, refusal);
    connection->host = host;
    watch_stop(&connection->deadline);
    connection_dial(connection);
    return 0;
}
