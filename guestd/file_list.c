/*
 * Lists depth first, each directory in the order of its names' bytes, so a page can resume after
 * any path. It holds at most two pages of names per level, however large a directory is.
 */
#include "base/fs.h"
#include "base/text.h"
#include "files.h"

struct walk {
    struct job *job;
    size_t left;
    struct error *err;
};

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void keep_smallest(struct strings *names, size_t count) {
    if (names->count > 0)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    while (names->count > count)
        free(names->items[--names->count]);
}

/* `after` is relative to `path`, and empty to start from the beginning. */
static int walk_directory(struct walk *walk, const char *path, const char *after, uint32_t depth,
                          bool is_top);

/* With `past`, what lies beneath `after` has been listed too. */
static int walk_once(struct walk *walk, const char *path, const char *after, bool past, uint32_t depth,
                     bool is_top, char **last) {
    AUTO_DIR DIR *dir = opendir(path);
    if (!dir)
        return is_top ? error_errno(walk->err, "%.300s", path) : 0;
    AUTO_FREE char *first = xmemdup(after, strcspn(after, "/"));
    AUTO(strings_done) struct strings names = {0};
    /* One more than a page, since `first` has been listed already. */
    size_t wanted = walk->left + 1;
    DIR_FOREACH (entry, dir) {
        if (strcmp(entry->d_name, first) >= past)
            strings_add(&names, "%s", entry->d_name);
        if (names.count >= 2 * wanted)
            keep_smallest(&names, wanted);
    }
    keep_smallest(&names, wanted);
    closedir(TAKE(dir));

    for (size_t i = 0; i < names.count && walk->left > 0; i++) {
        AUTO_FREE char *child = path_join(path, names.items[i]);
        bool resumes = streq(names.items[i], first);
        int r = resumes ? 0 : file_send_entry(walk->job, child, walk->err);
        if (r < 0 && r != -ENOENT && r != -EACCES)
            return r;
        walk->left -= !resumes && r == 0;
        const char *rest = resumes && after[strlen(first)] ? after + strlen(first) + 1 : "";
        struct stat status;
        if (depth > 1 && walk->left > 0 && lstat(child, &status) == 0 && S_ISDIR(status.st_mode) &&
            walk_directory(walk, child, rest, depth - 1, false) < 0)
            return walk->err->code;
    }
    /* Names that vanished have left room on the page, and there may be more beyond those that were kept. */
    *last = walk->left > 0 && names.count == wanted ? xstrdup(names.items[names.count - 1]) : NULL;
    return 0;
}

static int walk_directory(struct walk *walk, const char *path, const char *after, uint32_t depth,
                          bool is_top) {
    AUTO_FREE char *last = NULL;
    int r = walk_once(walk, path, after, false, depth, is_top, &last);
    while (r == 0 && last) {
        AUTO_FREE char *done = TAKE(last);
        r = walk_once(walk, path, done, true, depth, is_top, &last);
    }
    return r;
}

int file_list(struct job *job, const Berth__Guest__File *request, const char *path, struct error *err) {
    AUTO_FREE char *after = pb_text(request->after);
    AUTO_FREE char *prefix = path_join(path, "");
    const char *relative = after && *after ? skip_prefix(after, prefix) : after;
    if (!relative)
        return error_set(err, -EINVAL, "cursor is not one that a list of this path gave");
    return walk_directory(&(struct walk){job, request->limit, err}, path, relative, request->depth, true);
}
