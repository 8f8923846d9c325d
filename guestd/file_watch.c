/* Watching a file or a tree with inotify. */
#include <poll.h>
#include <sys/inotify.h>
#include <uthash.h>

#include "base/fs.h"
#include "base/text.h"
#include "files.h"

#define EVENTS                                                                                               \
    (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE_SELF |          \
     IN_MOVE_SELF | IN_EXCL_UNLINK)
#define CHANGE(name) BERTH__GUEST__CHANGE__CHANGE_##name

/* How often a quiet watch looks whether its caller has gone. */
enum {
    DIRECTORIES_MAX = 32768,
    DEPTH_MAX = 256,
    LOOK_MS = 2000
};

struct watched {
    int descriptor;
    char *path;
    UT_hash_handle hh;
};

struct watcher {
    struct job *job;
    int fd, top;
    bool recursive;
    /* To watch one file is to watch its directory for that name, so that the watch outlives a replacement. */
    const char *only;
    struct watched *watched;
    struct error *err;
};

static int report(struct watcher *watcher, Berth__Guest__Change change, const char *path) {
    Berth__Guest__FileEvent event = BERTH__GUEST__FILE_EVENT__INIT;
    event.change = change;
    event.path = pb_bytes(path, strlen(path));
    return job_send(watcher->job, GUEST_RESPONSE(FILE_EVENT, file_event, &event), watcher->err);
}

static struct watched *find(struct watcher *watcher, int descriptor) {
    struct watched *watched;
    HASH_FIND_INT(watcher->watched, &descriptor, watched);
    return watched;
}

static void forget(struct watcher *watcher, struct watched *watched) {
    HASH_DEL(watcher->watched, watched);
    free(watched->path);
    free(watched);
}

static void watcher_done(struct watcher *watcher) {
    while (watcher->watched)
        forget(watcher, watcher->watched);
    close_at(&watcher->fd);
}

/* `is_new`: what it holds was made before it could be watched, and is reported now. */
static int add_tree(struct watcher *watcher, const char *path, bool is_new, int depth) {
    bool is_top = !watcher->watched;
    if (HASH_COUNT(watcher->watched) >= DIRECTORIES_MAX || depth > DEPTH_MAX)
        return error_set(watcher->err, -E2BIG, "a watch covers at most %d directories, %d deep",
                         DIRECTORIES_MAX, DEPTH_MAX);
    int descriptor =
        inotify_add_watch(watcher->fd, path, EVENTS | IN_ONLYDIR | (is_top ? 0 : IN_DONT_FOLLOW));
    if (descriptor < 0 && errno == ENOSPC)
        return error_set(watcher->err, -E2BIG, "the sandbox has reached fs.inotify.max_user_watches");
    if (descriptor < 0)
        return is_top ? error_errno(watcher->err, "%.300s", path) : 0;
    if (find(watcher, descriptor))
        return 0;
    struct watched *watched = NEW(struct watched);
    *watched = (struct watched){descriptor, xstrdup(path)};
    HASH_ADD_INT(watcher->watched, descriptor, watched);
    watcher->top = is_top ? descriptor : watcher->top;

    AUTO_DIR DIR *dir = watcher->recursive ? opendir(path) : NULL;
    DIR_FOREACH (entry, dir) {
        AUTO_FREE char *child = path_join(path, entry->d_name);
        if ((is_new && report(watcher, CHANGE(CREATED), child) < 0) ||
            ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) &&
             add_tree(watcher, child, is_new, depth + 1) < 0))
            return watcher->err->code;
    }
    return 0;
}

static void remove_tree(struct watcher *watcher, const char *path) {
    struct watched *watched, *next;
    HASH_ITER (hh, watcher->watched, watched, next) {
        const char *rest = skip_prefix(watched->path, path);
        if (rest && (!*rest || *rest == '/')) {
            (void)inotify_rm_watch(watcher->fd, watched->descriptor);
            forget(watcher, watched);
        }
    }
}

static Berth__Guest__Change change_of(uint32_t mask) {
    if (mask & (IN_CREATE | IN_MOVED_TO))
        return CHANGE(CREATED);
    if (mask & (IN_DELETE | IN_DELETE_SELF))
        return CHANGE(REMOVED);
    return mask & (IN_MOVED_FROM | IN_MOVE_SELF) ? CHANGE(RENAMED) : CHANGE(MODIFIED);
}

/* 1 once the watched directory itself has gone. */
static int on_event(struct watcher *watcher, const struct inotify_event *event) {
    struct watched *watched = find(watcher, event->wd);
    if (event->mask & IN_Q_OVERFLOW)
        return error_set(watcher->err, -EOVERFLOW,
                         "changes came faster than they were read, and some were lost; watch again");
    if (!watched)
        return 0;
    if (event->wd == watcher->top && event->mask & (IN_DELETE_SELF | IN_MOVE_SELF | IN_UNMOUNT))
        return report(watcher, change_of(event->mask), watched->path) ?: 1;
    if (event->mask & IN_IGNORED)
        forget(watcher, watched);
    /* What happens to a directory itself, its parent reports. */
    if (event->len == 0 || event->mask & IN_IGNORED || (watcher->only && !streq(event->name, watcher->only)))
        return 0;

    AUTO_FREE char *path = path_join(watched->path, event->name);
    Berth__Guest__Change change = change_of(event->mask);
    if (report(watcher, change, path) < 0)
        return watcher->err->code;
    if (event->mask & IN_ISDIR && change == CHANGE(RENAMED))
        remove_tree(watcher, path);
    return event->mask & IN_ISDIR && change == CHANGE(CREATED) && watcher->recursive
               ? add_tree(watcher, path, true, 0)
               : 0;
}

int file_watch(struct job *job, const Berth__Guest__File *request, const char *path, struct error *err) {
    struct stat status;
    if (stat(path, &status) < 0)
        return error_errno(err, "%.300s", path);
    bool is_file = !S_ISDIR(status.st_mode);
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *directory = xmemdup(path, is_file ? (size_t)MAX(slash - path, 1) : strlen(path));
    AUTO(watcher_done)
    struct watcher watcher = {.job = job,
                              .fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK),
                              .recursive = request->recursive && !is_file,
                              .only = is_file ? slash + 1 : NULL,
                              .err = err};
    if (watcher.fd < 0)
        return error_errno(err, "cannot start a watch");
    if (add_tree(&watcher, directory, false, 0) < 0 || file_send_entry(job, path, err) < 0)
        return err->code;

    _Alignas(struct inotify_event) char buffer[16 * 1024];
    int r = 0;
    while (r == 0 && (r = job_check(job, err)) == 0) {
        (void)poll(&(struct pollfd){.fd = watcher.fd, .events = POLLIN}, 1, LOOK_MS);
        ssize_t size = read(watcher.fd, buffer, sizeof buffer);
        for (ssize_t at = 0; r == 0 && at < size;) {
            const struct inotify_event *event = (const struct inotify_event *)(buffer + at);
            at += (ssize_t)(sizeof *event + event->len);
            r = on_event(&watcher, event);
        }
    }
    return MIN(r, 0);
}
