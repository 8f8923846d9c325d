/* Finds the one sandbox or snapshot that a person means. It never guesses. */
#include "base/fs.h"
#include "base/text.h"
#include "client/client.h"
#include "http/url.h"
#include "model/spec.h"
#include "model/wire_error.h"

struct kind {
    const char *noun, *id_prefix, *list;
    /* The filter, and the word, for what people call it by. */
    const char *naming;
};

static const struct kind SANDBOX = {"sandbox", "sbx_", "/v1/sandboxes", "name"},
                         SNAPSHOT = {"snapshot", SNAPSHOT_ID_PREFIX, "/v1/snapshots", "label"};

struct matches {
    struct id first;
    bool several;
};

static void add_match(struct matches *matches, const json_t *item) {
    const char *id = json_member_text(item, "id");
    if (!*matches->first.text)
        matches->first = id_from(id);
    matches->several |= !streq(matches->first.text, id);
}

static int add_listed(struct matches *matches, const char *list, const char *filter, const char *value,
                      struct error *err) {
    AUTO_FREE char *encoded = url_encode(value);
    AUTO_FREE char *path = xasprintf("%s?limit=2&%s=%s", list, filter, encoded);
    AUTO_JSON json_t *page = NULL;
    if (api("GET", path, NULL, &page, err) < 0)
        return err->code;
    size_t index;
    const json_t *item;
    json_array_foreach (json_object_get(page, "data"), index, item)
        add_match(matches, item);
    return 0;
}

/* Not from a list, which leaves out what has been deleted. */
static int add_by_id(struct matches *matches, const struct kind *kind, const char *id, struct error *err) {
    AUTO_JSON json_t *item = NULL;
    int r = api("GET", PATH("%s/%s", kind->list, id), NULL, &item, err);
    if (r == 0)
        add_match(matches, item);
    return r == ERR_NOT_FOUND ? 0 : r;
}

/* `named` is the list in which names count. */
static int resolve(const struct kind *kind, const char *named, const char *reference, struct id *out,
                   struct error *err) {
    struct id whole = id_spelled_out(reference, kind->id_prefix);
    if (*reference && streq(reference, whole.text)) {
        *out = whole;
        return 0;
    }
    struct matches matches = {0};
    bool is_prefix = id_is_prefix(reference, kind->id_prefix);
    if ((*reference && add_listed(&matches, named, kind->naming, reference, err) < 0) ||
        (*whole.text && add_by_id(&matches, kind, whole.text, err) < 0) ||
        (is_prefix && add_listed(&matches, kind->list, "id_prefix", reference, err) < 0))
        return err->code;
    if (matches.several)
        return error_set(err, ERR_CONFLICT, "\"%s\" fits more than one %s; give the whole id, with %s",
                         reference, kind->noun, kind->id_prefix);
    if (*matches.first.text) {
        *out = matches.first;
        return 0;
    }
    if (skip_prefix(reference, kind->id_prefix) && !is_prefix)
        return error_set(err, ERR_NOT_FOUND, "\"%s\" is no %s's id; give %s and at least %d more characters",
                         reference, kind->noun, kind->id_prefix, ID_PREFIX_CHARS_MIN);
    return error_set(err, ERR_NOT_FOUND, "no %s has the %s or id \"%s\"", kind->noun, kind->naming,
                     reference);
}

int sandbox_resolve(const char *reference, struct id *out, struct error *err) {
    return resolve(&SANDBOX, SANDBOX.list, reference, out, err);
}

int snapshot_resolve(const char *reference, const char *sandbox_id, struct id *out, struct error *err) {
    struct path named =
        sandbox_id ? path_of("/v1/sandboxes/%s/snapshots", sandbox_id) : path_of("%s", SNAPSHOT.list);
    return resolve(&SNAPSHOT, named.text, reference, out, err);
}
