#include "picks.h"

#include <fnmatch.h>

#include "base/fs.h"
#include "guest.h"
#include "model/wire_error.h"
#include "report.h"

#define WILDCARDS "*?["
#define PIVOT "/./"

enum {
    MATCHES_MAX = 100000,
    PICKS_MAX = 2000000
};

/* One of the paths that were named, and what is wanted below it. */
struct source {
    const char *written;
    char *pattern;
    /* With --parents, what follows the pivot; or else "". */
    char *included;
    struct ignore others, excluded;
};

static void source_done(struct source *source) {
    free(source->pattern);
    free(source->included);
    ignore_done(&source->others);
    ignore_done(&source->excluded);
}

static struct source source_of(const struct selection *selection, const char *written) {
    const char *pivot = strstr(written, PIVOT), *rest = "";
    AUTO_FREE char *start = xstrdup(written);
    if (selection->parents) {
        rest = pivot ? pivot + strlen(PIVOT) : written;
        start[pivot ? pivot - written : 0] = '\0';
    }
    struct source source = {written, path_clean(start), path_clean(rest)};
    ignore_all_but(&source.others, source.included);
    for (size_t i = 0; selection->excludes && i < selection->excludes->count; i++)
        ignore_add(&source.excluded, selection->excludes->items[i]);
    return source;
}

static bool is_wanted(const struct source *source, const char *name) {
    return !ignore_matches(&source->others, name) && !ignore_matches(&source->excluded, name);
}

static void add(struct picks *picks, struct pick pick) {
    if (picks->count > PICKS_MAX)
        return;
    picks->size += pick.node->content.size;
    if ((picks->count & (picks->count - 1)) == 0)
        picks->items = xrealloc(picks->items, picks->count * 2 + 1, sizeof *picks->items);
    pick.source = picks->sources;
    picks->items[picks->count++] = pick;
}

/* Links, and a source that is named twice, make more of them than the tree holds. */
static int check_size(const struct picks *picks, struct error *err) {
    return picks->count > PICKS_MAX ? error_set(err, -EINVAL, "it copies more than %d files", PICKS_MAX)
                                    : spool_check_size(picks->size, "what is copied", err);
}

/* The directories above `name` that are not wanted themselves, unless the pick before it had them too. */
static void add_implied(struct picks *picks, struct tree *tree, const struct source *source,
                        const struct node *node, const char *name, const char *name_before) {
    size_t skipped = name - node->path, shared = 0;
    while (name[shared] && name[shared] == name_before[shared])
        shared++;
    for (const char *slash = name + shared; (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *path = xmemdup(node->path, slash - node->path);
        const struct node *above = is_wanted(source, path + skipped) ? NULL : tree_find(tree, path);
        if (above && streq(above->path, path))
            add(picks, (struct pick){above, above->path + skipped, .is_implied = true});
    }
}

/* `name` must last as long as the tree. */
static void add_source(struct picks *picks, struct tree *tree, const struct source *source,
                       const struct node *top, const char *name) {
    if (!S_ISDIR(top->mode) && !is_wanted(source, name))
        return;
    picks->sources++;
    picks->last_source = top;
    if (!S_ISDIR(top->mode)) {
        add(picks, (struct pick){top, name, .is_file_source = true});
        return;
    }
    /* All that begins with its path follows it. */
    const char *rest, *before = "";
    for (const struct node *node = top;
         (node = tree_next(tree, node)) && (rest = skip_prefix(node->path, top->path));) {
        if ((*top->path && *rest++ != '/') || !is_wanted(source, rest))
            continue;
        add_implied(picks, tree, source, node, rest, before);
        add(picks, (struct pick){node, before = rest, .is_implied = node->is_implied});
    }
}

static int select_in_tree(struct picks *picks, struct tree *tree, const struct source *source, bool *matched,
                          struct error *err) {
    if (!tree)
        return error_set(err, -EINVAL, "the build has no context to copy from");
    const struct node *named = tree_find(tree, source->pattern);
    if ((*matched = named)) {
        add_source(picks, tree, source, named, path_last(source->written));
        return 0;
    }
    TREE_FOREACH(node, tree) {
        if (!*node->path || fnmatch(source->pattern, node->path, FNM_PATHNAME) != 0)
            continue;
        add_source(picks, tree, source, tree_find(tree, node->path) ?: node, path_last(node->path));
        *matched = true;
    }
    return 0;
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

/* Below a number of its own, since two sources may overlap. */
static int fetch(struct picks *picks, const char *sandbox_id, const struct source *source, const char *path,
                 struct error *err) {
    AUTO_CLOSE int fd = spool_open(err);
    AUTO_FREE char *prefix = xasprintf("%zu", picks->tops.count);
    AUTO_FREE char *whole = xasprintf("%s%s", prefix, streq(path, "/") ? "" : path);
    struct extent archive = {fd};
    if (fd < 0 || guest_read_layer(sandbox_id, path, source->included, &archive, err) < 0 ||
        tree_add_extent(picks->fetched, prefix, archive, err) < 0)
        return err->code;
    strings_add(&picks->tops, "%s", whole);
    return 0;
}

static int select_in_stage(struct picks *picks, struct stage *from, const struct source *source,
                           bool *matched, struct error *err) {
    AUTO(strings_done) struct strings paths = {0};
    bool has_wildcards = strpbrk(source->pattern, WILDCARDS);
    if (stage_open(from, err) < 0 || !(picks->fetched = picks->fetched ?: tree_new(err)))
        return err->code;
    if (!has_wildcards)
        strings_add(&paths, "/%s", source->pattern);
    else if (match_in_guest(from->sandbox_id.text, "", source->pattern, &paths, err) < 0)
        return err->code;
    size_t first = picks->tops.count;
    for (size_t i = 0; i < paths.count; i++)
        if (fetch(picks, from->sandbox_id.text, source, paths.items[i], err) < 0)
            return err->code;
    /* Afterwards, since a tree that has grown is sorted again. */
    for (size_t i = first; i < picks->tops.count; i++) {
        const struct node *top = tree_find(picks->fetched, picks->tops.items[i]);
        if (top)
            add_source(picks, picks->fetched, source, top, path_last(top->path));
    }
    *matched = paths.count;
    return 0;
}

int picks_select(struct picks *picks, const struct selection *selection, struct error *err) {
    for (size_t i = 0; i < selection->sources->count; i++) {
        AUTO(source_done) struct source source = source_of(selection, selection->sources->items[i]);
        size_t before = picks->count;
        bool matched = false;
        int r = selection->from ? select_in_stage(picks, selection->from, &source, &matched, err)
                                : select_in_tree(picks, selection->tree, &source, &matched, err);
        if (r < 0 || check_size(picks, err) < 0)
            return err->code;
        if (matched && (!*source.included || source.excluded.rules.count || picks->count > before))
            continue;
        if (!strpbrk(source.written, WILDCARDS))
            return error_set(err, ERR_NOT_FOUND, "%.300s is not in %s", source.written,
                             selection->from ? "that stage" : "the context, or .dockerignore leaves it out");
        report_note("nothing matches %s", source.written);
    }
    return 0;
}

void picks_add_files(struct picks *picks, struct tree *tree) {
    TREE_FOREACH(node, tree)
    if (!S_ISDIR(node->mode))
        add_source(picks, tree, &(struct source){0}, node, node->path);
}

int picks_unpack(struct picks *picks, struct error *err) {
    AUTO_FREE struct pick *old = TAKE(picks->items);
    size_t count = TAKE_AS(picks->count, 0), sources = picks->sources;
    picks->size = 0;
    for (size_t i = 0; i < count; i++) {
        /* So that what is added has this pick's source. */
        picks->sources = old[i].source;
        if (!old[i].is_file_source || !extent_is_archive(old[i].node->content)) {
            add(picks, old[i]);
            continue;
        }
        AUTO_FREE char *prefix = xasprintf("%zu", i);
        if (!(picks->unpacked = picks->unpacked ?: tree_new(err)) ||
            tree_add_extent(picks->unpacked, prefix, old[i].node->content, err) < 0)
            return error_wrap(err, "%.300s", old[i].name);
        const char *rest;
        for (const struct node *node = tree_find(picks->unpacked, prefix);
             (node = tree_next(picks->unpacked, node)) && (rest = skip_prefix(node->path, prefix)) &&
             *rest == '/';)
            if (!node->is_implied)
                add(picks, (struct pick){node, rest + 1, .is_unpacked = true});
    }
    picks->sources = sources;
    return check_size(picks, err);
}

bool picks_are_one_file(const struct picks *picks) {
    return picks->sources == 1 && picks->count == 1 && picks->items[0].is_file_source;
}

int picks_hash(const struct picks *picks, struct sha256 *out, struct error *err) {
    struct sha256_stream *hash = sha256_stream_new();
    AUTO_JSON json_t *first_names = json_object();
    int r = 0;
    for (size_t i = 0; r == 0 && i < picks->count; i++) {
        const struct pick *pick = &picks->items[i];
        const struct node *node = pick->node;
        struct sha256 parts[2] = {0};
        /* A file's link_id depends on what else its archive held, and the place of its first name does not.
         */
        AUTO_FREE char *link = node->link_id ? xasprintf("%zu %u", pick->source, node->link_id) : NULL;
        if (link && !json_object_get(first_names, link))
            (void)json_object_set_new(first_names, link, json_integer((json_int_t)i));
        int64_t facts[] = {node->mode,
                           (int64_t)node->device,
                           link ? json_member_int(first_names, link) : (int64_t)i,
                           pick->is_implied,
                           pick->is_unpacked ? (int64_t)node->uid : -1,
                           pick->is_unpacked ? node->gid : 0,
                           pick->is_unpacked ? node->modified.tv_sec : 0};
        r = extent_hash(node->content, &parts[0], err);
        if (r == 0 && node->attributes.size)
            r = extent_hash(node->attributes, &parts[1], err);
        sha256_stream_add(hash, parts, sizeof parts);
        sha256_stream_add(hash, facts, sizeof facts);
        sha256_stream_add(hash, pick->name, strlen(pick->name) + 1);
        sha256_stream_add(hash, node->target ?: "", strlen(node->target ?: "") + 1);
    }
    *out = sha256_stream_result(hash);
    sha256_stream_free(hash);
    return r;
}

void picks_done(struct picks *picks) {
    free(picks->items);
    tree_free_at(&picks->fetched);
    tree_free_at(&picks->unpacked);
    strings_done(&picks->tops);
}
