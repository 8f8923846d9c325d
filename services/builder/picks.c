#include "picks.h"

#include <fnmatch.h>

#include "base/clock.h"
#include "base/fs.h"
#include "guest.h"
#include "model/wire_error.h"
#include "report.h"

DEFINE_CLEANUP(FILE, fclose)

#define WILDCARDS "*?["

enum {
    MATCHES_MAX = 100000,
    PICKS_MAX = 2000000
};

static void add(struct picks *picks, const struct node *node, const char *name) {
    if (picks->count > PICKS_MAX)
        return;
    picks->size += node->content.size;
    if ((picks->count & (picks->count - 1)) == 0)
        picks->items = xrealloc(picks->items, picks->count * 2 + 1, sizeof *picks->items);
    picks->items[picks->count++] = (struct pick){node, name};
}

/* Links, and a source that is named twice, make more of them than the tree holds. */
static int check_size(const struct picks *picks, struct error *err) {
    return picks->count > PICKS_MAX ? error_set(err, -EINVAL, "it copies more than %d files", PICKS_MAX)
                                    : spool_check_size(picks->size, "what is copied", err);
}

static void add_source(struct picks *picks, struct tree *tree, const struct node *source, const char *name) {
    picks->one_file = ++picks->sources == 1 && !S_ISDIR(source->mode);
    if (!S_ISDIR(source->mode)) {
        add(picks, source, name);
        return;
    }
    /* All that begins with its path follows it. */
    const char *rest;
    for (const struct node *node = source;
         (node = tree_next(tree, node)) && (rest = skip_prefix(node->path, source->path));)
        if (!*source->path || *rest == '/')
            add(picks, node, rest + (*rest == '/'));
}

static int select_one(struct picks *picks, struct tree *tree, const char *source, struct error *err) {
    AUTO_FREE char *pattern = path_clean(source);
    const struct node *named = tree_find(tree, pattern);
    size_t before = picks->sources;
    if (named) {
        add_source(picks, tree, named, path_last(source));
        return 0;
    }
    if (!strpbrk(pattern, WILDCARDS))
        return error_set(err, ERR_NOT_FOUND, "%.300s is not in the context, or .dockerignore leaves it out",
                         source);
    TREE_FOREACH(node, tree)
    if (*node->path && fnmatch(pattern, node->path, FNM_PATHNAME) == 0)
        add_source(picks, tree, tree_find(tree, node->path) ?: node, path_last(node->path));
    if (picks->sources == before)
        report_note("nothing matches %s", source);
    return 0;
}

int picks_select(struct picks *picks, struct tree *tree, const struct strings *sources, struct error *err) {
    if (!tree && sources->count)
        return error_set(err, -EINVAL, "the build has no context to copy from");
    for (size_t i = 0; i < sources->count; i++)
        if (select_one(picks, tree, sources->items[i], err) < 0 || check_size(picks, err) < 0)
            return err->code;
    return 0;
}

void picks_add_files(struct picks *picks, struct tree *tree) {
    TREE_FOREACH(node, tree)
    if (!S_ISDIR(node->mode))
        add_source(picks, tree, node, node->path);
}

int picks_hash(const struct picks *picks, struct sha256 *out, struct error *err) {
    struct sha256_stream *hash = sha256_stream_new();
    int r = 0;
    for (const struct pick *pick = picks->items; r == 0 && pick && pick < picks->items + picks->count;
         pick++) {
        const char *target = pick->node->target ?: "";
        r = extent_hash(pick->node->content, out, err);
        sha256_stream_add(hash, out, sizeof *out);
        sha256_stream_add(hash, &pick->node->mode, sizeof pick->node->mode);
        sha256_stream_add(hash, pick->name, strlen(pick->name) + 1);
        sha256_stream_add(hash, target, strlen(target) + 1);
    }
    *out = sha256_stream_result(hash);
    sha256_stream_free(hash);
    return r;
}

/* ---- From a stage ---- */

/* `rest` is the pattern's parts below `directory`. */
static int match_in_guest(const char *sandbox_id, const char *directory, const char *rest,
                          struct strings *out, struct error *err) {
    AUTO_FREE char *part = xmemdup(rest, strcspn(rest, "/"));
    if (!*part) {
        strings_add(out, "%s", directory);
        return out->count > MATCHES_MAX ? error_set(err, -EINVAL, "more than %d files match", MATCHES_MAX)
                                        : 0;
    }
    rest += strlen(part) + (rest[strlen(part)] == '/');
    AUTO_FREE char *cursor = xstrdup("");
    do {
        AUTO_JSON json_t *body =
            json_pack("{ss so ss si}", "user", "root", "path", json_text(PATH("%s/.", directory)), "cursor",
                      cursor, "limit", 1000);
        AUTO_JSON json_t *page = NULL;
        int r = api("POST", PATH("/v1/sandboxes/%s/files:list", sandbox_id), body, &page, err);
        if (r < 0)
            return r == ERR_NOT_FOUND || r == ERR_INVALID_REQUEST ? 0 : r;
        size_t index;
        const json_t *entry;
        json_array_foreach (json_object_get(page, "data"), index, entry) {
            const char *name = json_member_text(entry, "name");
            if (fnmatch(part, name, 0) == 0 &&
                match_in_guest(sandbox_id, PATH("%s/%s", directory, name), rest, out, err) < 0)
                return err->code;
        }
        free(TAKE_AS(cursor, xstrdup(json_member_text(page, "next_cursor"))));
    } while (*cursor);
    return 0;
}

static int fetch(const char *sandbox_id, const char *path, struct tree *into, char *name, struct error *err) {
    AUTO_JSON json_t *entry = NULL;
    if (guest_stat(sandbox_id, path, &entry, err) < 0)
        return err->code;
    struct node node = {name, json_member_int(entry, "mode") & 07777, json_member_int(entry, "owner_uid"),
                        json_member_int(entry, "owner_gid"), .content = tree_room(into)};
    (void)clock_parse(json_member_text(entry, "modified_at"), &node.modified_at);
    node.modified_at /= 1000000;
    if (!streq(json_member_text(entry, "file_type"), "directory")) {
        node.mode |= S_IFREG;
        return guest_download(guest_route(sandbox_id, "files", path).text, &node.content, err)
                   ?: tree_add(into, node, err);
    }
    node.mode |= S_IFDIR;
    int fd = spool_open(err);
    if (fd < 0)
        return fd;
    AUTO(fclose_at) FILE *archive = checked(fdopen(fd, "r"));
    return guest_download(guest_route(sandbox_id, "archive", path).text, &(struct extent){fd}, err)
                      ?: tree_add(into, node, err) ?: tree_add_archive(into, name, spool_read, archive, err);
}

int picks_fetch(struct picks *picks, struct stage *from, const struct strings *sources, struct tree *into,
                struct error *err) {
    AUTO(strings_done) struct strings paths = {0};
    AUTO(strings_done) struct strings names = {0};
    int r = stage_open(from, err);
    for (size_t i = 0; r == 0 && i < sources->count; i++) {
        AUTO_FREE char *pattern = path_clean(sources->items[i]);
        if (strpbrk(pattern, WILDCARDS))
            r = match_in_guest(from->sandbox_id.text, "", pattern, &paths, err);
        else
            strings_add(&paths, "/%s", pattern);
    }
    for (size_t i = 0; r == 0 && i < paths.count; i++) {
        strings_add(&names, "%zu/%s", i, *path_last(paths.items[i]) ? path_last(paths.items[i]) : "root");
        r = fetch(from->sandbox_id.text, paths.items[i], into, names.items[i], err);
    }
    for (size_t i = 0; r == 0 && i < names.count; i++) {
        const struct node *node = tree_find(into, names.items[i]);
        if (node)
            add_source(picks, into, node, path_last(node->path));
    }
    return r ?: check_size(picks, err);
}
