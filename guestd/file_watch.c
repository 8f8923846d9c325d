/* Watching a file or a tree with inotify. */
#include <poll.h>
#include <pthread.h>
#include <sys/inotify.h>
#include <uthash.h>

#include "base/draft.h"
#include "base/fs.h"
#include "base/id.h"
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
    LOOK_MS = 2000,
    KEPT_MAX = 64,
    /* One poll takes about as many events as the kernel queues. */
    POLL_READS = 32
};

struct watched {
    int descriptor;
    char *path;
    UT_hash_handle hh;
};

struct watcher {
    struct job *job;
    int fd, top;
    bool recursive, e2b, with_entries, over;
    /* To watch one file is to watch its directory for that name, so that the watch outlives a replacement. */
    const char *only;
    struct watched *watched;
    /* What ties the two events of the last draft's rename together. */
    uint32_t draft_cookie;
    struct error *err;
};

static int report(struct watcher *watcher, Berth__Guest__Change change, const char *path) {
    Berth__Guest__FileEvent event = BERTH__GUEST__FILE_EVENT__INIT;
    event.change = change;
    event.path = pb_bytes(path, strlen(path));
    bool wanted = watcher->with_entries && change != CHANGE(REMOVED) && change != CHANGE(RENAMED);
    AUTO_PB Berth__Guest__Entry *entry = event.entry =
        wanted ? file_entry(watcher->job, path, &(struct error){0}) : NULL;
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

static bool is_draft(const char *name) {
    return id_valid(name, DRAFT_PREFIX) && strlen(name) == strlen(DRAFT_PREFIX) + ID_CHARS;
}

/* The kernel reports changes to a file that has no name yet under "#" and its inode's number. */
static bool is_nameless(const struct inotify_event *event, const char *path) {
    return event->mask & (IN_MODIFY | IN_ATTRIB) && *event->name == '#' &&
           text_is(event->name + 1, DIGITS, 1, NAME_MAX) && lstat(path, &(struct stat){0}) < 0;
}

static int report_found(struct watcher *watcher, const char *path) {
    struct stat status;
    bool written = watcher->e2b && lstat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
    return report(watcher, CHANGE(CREATED), path) ?: written ? report(watcher, CHANGE(MODIFIED), path) : 0;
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
        if (is_draft(entry->d_name))
            continue;
        AUTO_FREE char *child = path_join(path, entry->d_name);
        if ((is_new && report_found(watcher, child) < 0) ||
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
    if (is_draft(event->name) && event->mask & IN_MOVED_FROM)
        watcher->draft_cookie = event->cookie;
    if (is_draft(event->name) || is_nameless(event, path))
        return 0;
    Berth__Guest__Change change = change_of(event->mask);
    if (watcher->e2b && event->mask & IN_ATTRIB)
        change = CHANGE(ATTRIBUTES);
    /* In E2B a file that is uploaded again is written to, and not created. */
    if (watcher->e2b && event->mask & IN_MOVED_TO && event->cookie == watcher->draft_cookie)
        change = CHANGE(MODIFIED);
    if (report(watcher, change, path) < 0)
        return watcher->err->code;
    if (event->mask & IN_ISDIR && change == CHANGE(RENAMED))
        remove_tree(watcher, path);
    return event->mask & IN_ISDIR && change == CHANGE(CREATED) && watcher->recursive
               ? add_tree(watcher, path, true, 0)
               : 0;
}

/* False if the kernel had nothing. */
static bool read_events(struct watcher *watcher, int *result) {
    _Alignas(struct inotify_event) char buffer[16 * 1024];
    ssize_t size = read(watcher->fd, buffer, sizeof buffer);
    for (ssize_t at = 0; *result == 0 && at < size;) {
        const struct inotify_event *event = (const struct inotify_event *)(buffer + at);
        at += (ssize_t)(sizeof *event + event->len);
        *result = on_event(watcher, event);
    }
    return size > 0;
}

static int begin(struct watcher *watcher, struct job *job, const char *path, struct error *err) {
    const Berth__Guest__File *request = job_request(job);
    struct stat status;
    if (stat(path, &status) < 0)
        return error_errno(err, "%.300s", path);
    bool is_file = !S_ISDIR(status.st_mode);
    if (is_file && (request->e2b || *request->watcher_id))
        return error_set(err, -ENOTDIR, "%.300s is not a directory", path);
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *directory = xmemdup(path, is_file ? (size_t)MAX(slash - path, 1) : strlen(path));
    *watcher = (struct watcher){.job = job,
                                .fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK),
                                .recursive = request->recursive && !is_file,
                                .e2b = request->e2b,
                                .with_entries = request->with_entries,
                                .only = is_file ? slash + 1 : NULL,
                                .err = err};
    if (watcher->fd < 0)
        return error_errno(err, "cannot start a watch");
    return add_tree(watcher, directory, false, 0);
}

int file_watch(struct job *job, const Berth__Guest__File *request, const char *path, struct error *err) {
    AUTO(watcher_done) struct watcher watcher = {.fd = -1};
    int r = begin(&watcher, job, path, err) ?: file_send_entry(job, path, err);
    while (r == 0 && (r = job_check(job, err)) == 0) {
        (void)poll(&(struct pollfd){.fd = watcher.fd, .events = POLLIN}, 1, LOOK_MS);
        (void)read_events(&watcher, &r);
    }
    return MIN(r, 0);
}

/* ---- Watches that are polled. Between polls only the kernel keeps their events. ---- */

static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;
/* A free one has no id, and was never used. */
static struct kept {
    struct id id;
    uint64_t used;
    struct watcher watcher;
} kept[KEPT_MAX];
static uint64_t uses;

static void drop(struct kept *slot) {
    if (slot->used)
        watcher_done(&slot->watcher);
    *slot = (struct kept){0};
}

/* Clients that die leave theirs behind, so the one that was polled longest ago makes room. */
int file_keep_watch(struct job *job, const Berth__Guest__File *request, const char *path, struct error *err) {
    AUTO(watcher_done) struct watcher watcher = {.fd = -1};
    if (begin(&watcher, job, path, err) < 0)
        return err->code;
    pthread_mutex_lock(&kept_lock);
    struct kept *slot = kept;
    for (struct kept *other = kept; other < kept + KEPT_MAX; other++)
        slot = other->used < slot->used ? other : slot;
    drop(slot);
    *slot = (struct kept){id_from(request->watcher_id), ++uses, TAKE_AS(watcher, (struct watcher){.fd = -1})};
    pthread_mutex_unlock(&kept_lock);
    return file_send_entry(job, path, err);
}

static int poll_kept(struct watcher *watcher, struct job *job, struct error *err) {
    const struct watched *top = watcher->over ? NULL : find(watcher, watcher->top);
    if (!top)
        return 0;
    watcher->job = job;
    watcher->err = err;
    Berth__Guest__Entry entry = BERTH__GUEST__ENTRY__INIT;
    entry.path = pb_bytes(top->path, strlen(top->path));
    int r = job_send(job, GUEST_RESPONSE(ENTRY, entry, &entry), err);
    for (int reads = 0; r == 0 && reads < POLL_READS && read_events(watcher, &r);)
        reads++;
    watcher->over = r > 0;
    return MIN(r, 0);
}

static struct kept *find_kept(const char *id) {
    for (struct kept *slot = kept; slot < kept + KEPT_MAX; slot++)
        if (slot->used && streq(slot->id.text, id))
            return slot;
    return NULL;
}

/* It is out of its slot meanwhile, so a poll that blocks holds up no other. A second one at once finds
 * nothing. */
int file_poll_watch(struct job *job, const Berth__Guest__File *request, const char *path, struct error *err) {
    bool drops = request->action == BERTH__GUEST__ACTION__ACTION_DROP_WATCH;
    AUTO(watcher_done) struct watcher watcher = {.fd = -1};
    pthread_mutex_lock(&kept_lock);
    struct kept *slot = find_kept(request->watcher_id);
    if (slot)
        watcher = TAKE_AS(slot->watcher, watcher);
    pthread_mutex_unlock(&kept_lock);
    if (!slot)
        return error_set(err, -ENOENT, "there is no such watcher");

    int r = drops ? 0 : poll_kept(&watcher, job, err);
    pthread_mutex_lock(&kept_lock);
    if ((slot = find_kept(request->watcher_id)) && (drops || r < 0))
        drop(slot);
    else if (slot && watcher.fd >= 0)
        *slot = (struct kept){slot->id, ++uses, TAKE_AS(watcher, slot->watcher)};
    pthread_mutex_unlock(&kept_lock);
    return r;
}
