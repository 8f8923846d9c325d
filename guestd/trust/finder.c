#include "finder.h"

#include <linux/openat2.h>
#include <sys/fanotify.h>
#include <sys/ioctl.h>

#include "base/fs.h"
#include "tracked.h"

enum {
    DEPTH_MAX = 24
};

static void consider(int directory, const char *directory_path, const char *name, found_fn *found) {
    AUTO_FREE char *path = xasprintf("%s/%s", directory_path, name);
    enum place place = place_of(path);
    bool is_packaged_store = place == PLACE_PEM_BUNDLE || place == PLACE_JAVA_STORE;
    /* An empty one may be so new that its writer has yet to get at it. */
    struct stat status;
    if (is_packaged_store &&
        (fstatat(directory, name, &status, 0) < 0 || !status.st_size || git_tracks(path)))
        return;
    if (place != PLACE_NONE)
        found(place, directory, name);
}

static void search(int parent, const char *name, const char *path, int depth, found_fn *found) {
    int fd = dir_open_resolved(parent, name, O_RDONLY, RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS);
    AUTO_DIR DIR *dir = fd < 0 ? NULL : checked(fdopendir(fd));
    DIR_FOREACH (entry, dir) {
        if (entry->d_type != DT_DIR && place_may_be_named(entry->d_name)) {
            consider(fd, path, entry->d_name, found);
        } else if (entry->d_type == DT_DIR && depth < DEPTH_MAX && place_may_be_below(path, entry->d_name)) {
            AUTO_FREE char *below = xasprintf("%s/%s", path, entry->d_name);
            search(fd, entry->d_name, below, depth + 1, found);
        }
    }
}

void finder_search(found_fn *found) {
    AUTO_CLOSE int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    search(root, "", "", 0, found);
}

int finder_watch(void) {
    AUTO_CLOSE int fd =
        fanotify_init(FAN_CLASS_NOTIF | FAN_REPORT_DFID_NAME | FAN_NONBLOCK | FAN_CLOEXEC, O_RDONLY);
    return fanotify_mark(fd, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, FAN_CLOSE_WRITE | FAN_CREATE | FAN_MOVED_TO,
                         AT_FDCWD, "/") < 0
               ? -1
               : TAKE_FD(fd);
}

/* The record has a handle of the directory, and after that the file's name. */
static void take_event(struct fanotify_event_info_fid *record, found_fn *found) {
    struct file_handle *handle = (struct file_handle *)record->handle;
    const char *name = (const char *)handle->f_handle + handle->handle_bytes;
    if (record->hdr.info_type != FAN_EVENT_INFO_TYPE_DFID_NAME || !place_may_be_named(name))
        return;
    /* guestd's working directory is the disk's root. */
    AUTO_CLOSE int directory = open_by_handle_at(AT_FDCWD, handle, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct path path = {0};
    if (readlink(PATH("/proc/self/fd/%d", directory), path.text, sizeof path.text - 1) > 0)
        consider(directory, path.text, name, found);
}

bool finder_take_events(int watch, found_fn *found) {
    static _Alignas(8) uint8_t buffer[16 * KIB];
    bool complete = true;
    /* Only those that wait now, since files may never stop coming. The ioctl counts their fixed parts. */
    int waiting = 0;
    (void)ioctl(watch, FIONREAD, &waiting);
    for (ssize_t size; waiting > 0 && (size = read(watch, buffer, sizeof buffer)) > 0;) {
        struct fanotify_event_metadata event;
        for (ssize_t at = 0; at < size; at += event.event_len, waiting -= sizeof event) {
            /* Events are aligned to four bytes, and this structure to eight. */
            memcpy(&event, buffer + at, sizeof event);
            if (event.mask & FAN_Q_OVERFLOW)
                complete = false;
            else if (event.event_len > event.metadata_len)
                take_event((struct fanotify_event_info_fid *)(buffer + at + event.metadata_len), found);
        }
    }
    return complete;
}
