#include "inject.h"

#include "crypto/crypto.h"
#include "fill.h"
#include "http/url.h"
#include "model/wire_error.h"

void injection_free(struct injection *injection) {
    if (!injection)
        return;
    mask_done(&injection->mask);
    decoder_free(injection->decoder);
    while (injection->count)
        secret_unref(injection->secrets[--injection->count]);
    if (injection->path)
        bytes_wipe(&TEXT_BYTES(injection->path));
    free(injection);
}

bool injection_permitted(const struct injection *injection) {
    for (size_t i = 0; injection && i < injection->count; i++)
        if (!leases_binds(injection->secrets[i]->credential_id))
            return false;
    return true;
}

static struct bytes bytes_of(struct evbuffer *buffer) {
    return (struct bytes){evbuffer_pullup(buffer, -1) ?: (uint8_t *)"", evbuffer_get_length(buffer)};
}

/* ---- Which it needs ---- */

/* NULL for a body that has no fields. */
static fill_fn *filler_for(const struct http_head *head) {
    static const char FORM[] = "application/x-www-form-urlencoded";
    const char *type = field_only(head, "content-type") ?: "";
    size_t length = strcspn(type, "; \t");
    if (length == strlen(FORM) && strncasecmp(type, FORM, length) == 0)
        return fill_pairs;
    return length > 5 && strchr("/+", type[length - 5]) && strncasecmp(type + length - 4, "json", 4) == 0
               ? fill_json
               : NULL;
}

static bool has_field(struct outgoing outgoing, const char *name) {
    AUTO_BUFFER struct evbuffer *ignored = checked(evbuffer_new());
    return filler_for(outgoing.head)(bytes_of(outgoing.body), name, "", ignored) > 0;
}

/*
 * Asterisks count as a placeholder. Some Git LFS servers tell a client to send again the very header that
 * they got, which the client then has only as it was masked.
 */
static bool is_placeholder(const char *value) {
    static const char BASIC[] = "Basic ";
    AUTO_BYTES struct bytes pair = {0};
    if (!*value || strstr(value, PLACEHOLDER_PREFIX) || strstr(value, "****"))
        return true;
    if (strncasecmp(value, BASIC, strlen(BASIC)) != 0)
        return false;
    const char *encoded = value + strlen(BASIC) + strspn(value + strlen(BASIC), " ");
    return base64_decode(encoded, strcspn(encoded, " \t"), &pair) && pair.size &&
           memmem(pair.data, pair.size, PLACEHOLDER_PREFIX, strlen(PLACEHOLDER_PREFIX));
}

static const char *header_of(const Berth__Injection *where) {
    return where->place_case == PLACE(HEADER) ? where->header : "Authorization";
}

static bool keeps_own_header(const Berth__Injection *where, const struct http_head *head) {
    return where->keep_existing && !is_placeholder(field_only(head, header_of(where)) ?: "");
}

static enum readiness fail(const struct connection *connection, const Berth__Binding *binding,
                           const struct error *err, struct refusal *refusal) {
    int status = err->code == ERR_RATE_LIMITED ? 429
                 : err->code == ERR_FORBIDDEN  ? 403
                 : err->code == -EFBIG         ? 413
                                               : 503;
    AUTO_FREE char *reason =
        binding ? xasprintf("the credential \"%s\" cannot be used: %s", binding->name, err->message)
                : xstrdup(err->message);
    note_refusal(connection->host.text, connection->port, reason);
    return refusal_set(refusal, status, "the request was not sent: %s", reason);
}

struct needs {
    const Berth__Binding *items[INJECTED_MAX];
    size_t count;
};

static enum readiness find_needs(const struct connection *connection, struct outgoing outgoing,
                                 struct needs *needs, struct refusal *refusal) {
    const Berth__Bindings *all;
    struct error err;
    int r = leases_bindings(&all, &err);
    if (r <= 0)
        return r < 0 ? fail(connection, NULL, &err, refusal) : INJECT_AWAITS_LEASE;
    for (size_t i = 0; i < all->n_bindings; i++) {
        const Berth__Binding *binding = all->bindings[i];
        bool in_body = binding->usage->inject->place_case == PLACE(FORM_FIELD);
        if (!usage_covers(binding->usage, &connection->host, outgoing.request->method,
                          outgoing.request->path) ||
            (in_body && !filler_for(outgoing.head)))
            continue;
        if (in_body && evbuffer_get_length(outgoing.body) > FORM_MAX)
            return fail(
                connection, binding,
                &(struct error){-EFBIG, "the form is larger than 256 KiB; give the credential a path_prefix"},
                refusal);
        if (in_body && !outgoing.complete)
            return INJECT_AWAITS_BODY;
        if (in_body && !has_field(outgoing, binding->usage->inject->form_field))
            continue;
        if (needs->count == INJECTED_MAX)
            return fail(connection, binding, &(struct error){ERR_FORBIDDEN, "the request needs more than 8"},
                        refusal);
        needs->items[needs->count++] = binding;
    }
    return INJECT_DONE;
}

/* ---- Adding them ---- */

static void fill_query(struct injection *injection, const char *own_path, const char *name,
                       const char *value) {
    const char *path = injection->path ?: own_path, *query = path + strcspn(path, "?");
    query += *query == '?';
    AUTO_BUFFER struct evbuffer *filled = checked(evbuffer_new());
    AUTO_FREE char *encoded = url_encode(name);
    (void)evbuffer_add_printf(filled, "%.*s?", (int)strcspn(path, "?"), path);
    if (fill_pairs(TEXT_BYTES(query), name, value, filled) == 0)
        (void)evbuffer_add_printf(filled, "%s%s=%s", *query ? "&" : "", encoded, value);
    struct bytes whole = bytes_of(filled);
    if (injection->path)
        bytes_wipe(&TEXT_BYTES(injection->path));
    injection->path = xmemdup(whole.data, whole.size);
    explicit_bzero(whole.data, whole.size);
}

static void fill_body(struct outgoing outgoing, const char *name, const struct secret *secret) {
    AUTO_BUFFER struct evbuffer *filled = checked(evbuffer_new());
    fill_fn *fill = filler_for(outgoing.head);
    (void)fill(bytes_of(outgoing.body), name, fill == fill_json ? secret->for_json : secret->for_url, filled);
    (void)evbuffer_drain(outgoing.body, evbuffer_get_length(outgoing.body));
    (void)evbuffer_add_buffer(outgoing.body, filled);
}

/* The body's come first, since a header could change what the body is taken for. */
static void apply(struct injection *injection, const struct needs *needs, struct outgoing outgoing) {
    /* With these, an echo would come in a form that cannot be masked. */
    struct field changes[INJECTED_MAX + 3] = {
        {"accept-encoding", "identity"}, {"grpc-accept-encoding"}, {"sec-websocket-extensions"}};
    size_t change_count = 3;
    for (size_t i = 0; i < needs->count; i++) {
        const Berth__Injection *where = needs->items[i]->usage->inject;
        const struct secret *secret = injection->secrets[i];
        if (where->place_case == PLACE(QUERY))
            fill_query(injection, outgoing.request->path, where->query, secret->for_url);
        else if (where->place_case == PLACE(FORM_FIELD))
            fill_body(outgoing, where->form_field, secret);
        /* Its answer is masked all the same, or a guest could choose to see an echo of an earlier request. */
        else if (!keeps_own_header(where, outgoing.head))
            changes[change_count++] = (struct field){header_of(where), secret->for_header};
        injection->changed_body |= where->place_case == PLACE(FORM_FIELD);
        for (size_t j = 0; j < secret->form_count; j++)
            injection->mask.needles[injection->mask.count++] = secret->forms[j];
    }
    fields_replace(outgoing.head, changes, change_count);
}

enum readiness inject(const struct connection *connection, struct outgoing outgoing, struct injection **out,
                      struct refusal *refusal) {
    struct needs needs = {0};
    enum readiness found =
        connection->secure ? find_needs(connection, outgoing, &needs, refusal) : INJECT_DONE;
    if (found != INJECT_DONE || needs.count == 0)
        return found;
    struct error err;
    for (size_t i = 0; i < needs.count; i++) {
        int r = lease_ready(needs.items[i], &connection->host, &err);
        if (r <= 0)
            return r < 0 ? fail(connection, needs.items[i], &err, refusal) : INJECT_AWAITS_LEASE;
    }
    struct injection *injection = *out = NEW(struct injection);
    for (; injection->count < needs.count; injection->count++)
        injection->secrets[injection->count] = lease_take(needs.items[injection->count], &connection->host);
    apply(injection, &needs, outgoing);
    return INJECT_DONE;
}

/* ---- The answer ---- */

/* Its codings other than "identity", from all of its Content-Encoding fields. */
static void read_codings(const struct http_head *head, struct strings *codings) {
    FIELD_FOREACH(field, head) {
        if (strcasecmp(field.name, "content-encoding") != 0)
            continue;
        AUTO_FREE char *list = xstrdup(field.value);
        for (char *rest = list, *item; (item = strsep(&rest, ", \t"));)
            if (*item && strcasecmp(item, "identity") != 0)
                strings_add(codings, "%s", item);
    }
}

static int start_decoding(struct injection *injection, const struct strings *codings, int status,
                          struct refusal *refusal) {
    if (codings->count == 1 && status != 206 && (injection->decoder = decoder_new(codings->items[0])))
        return 0;
    return refusal_set(
        refusal, 502,
        "the origin compressed its answer although it was asked not to, and the credential could "
        "not be masked in it: %s",
        status == 206 ? "a range cannot be decompressed"
                      : "it is not one of gzip, deflate, br and zstd alone");
}

int injection_screen(struct injection *injection, struct http_head *head, int status, bool has_body,
                     struct refusal *refusal) {
    /* The compressed length would also tell how much of the secret a guess in the same body has in common. */
    static const struct field STALE[] = {{"content-encoding"}, {"content-length"}, {"content-md5"},
                                         {"content-digest"},   {"repr-digest"},    {"digest"},
                                         {"accept-ranges"}};
    if (!injection)
        return 0;
    AUTO(strings_done) struct strings codings = {0};
    read_codings(head, &codings);
    if (codings.count && has_body && start_decoding(injection, &codings, status, refusal) < 0)
        return -1;
    if (codings.count)
        fields_replace(head, STALE, COUNT(STALE));
    FIELD_FOREACH(field, head)
    if (has_body && strcasecmp(field.name, "content-type") == 0 &&
        skip_prefix(field.value, "application/grpc") && !strstr(field.value, "-text"))
        injection->mask.framing = FRAMING_GRPC;
    mask_apply(&injection->mask, head->fields.data, head->fields.size);
    mask_apply(&injection->mask, head->target.data, head->target.size);
    return codings.count > 0;
}

void injection_mask_trailers(const struct injection *injection, struct http_head *trailers) {
    if (injection)
        mask_apply(&injection->mask, trailers->fields.data, trailers->fields.size);
}

ssize_t injection_decode(struct injection *injection, struct evbuffer *out) {
    uint8_t piece[16 * KIB];
    ssize_t size = decoder_read(injection->decoder, piece, sizeof piece);
    if (size > 0)
        mask_feed(&injection->mask, piece, size, out);
    return size;
}
