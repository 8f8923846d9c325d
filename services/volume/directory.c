/* An object store in a directory: a key is a path, and an unfinished object has ".part" added to it. */
#include <libgen.h>

#include "base/text.h"
#include "settings/settings.h"
#include "store.h"

struct upload {
    struct path path, draft;
    int fd;
};

static struct path path_for(const char *key) {
    return path_of("%s/%s", setting_text("volume.store"), key);
}

/* A store that is not mounted must not pass for one that lacks the object. */
static int explain(struct error *err) {
    bool away = access(setting_text("volume.store"), X_OK) < 0;
    if (away || (err->code != -ENOENT && err->code != -EFBIG))
        err->code = -EAGAIN;
    return error_wrap(err, "the object store");
}

static int get(const char *key, size_t limit, struct bytes *out, struct error *err) {
    return file_read(path_for(key).text, limit, out, err) < 0 ? explain(err) : 0;
}

static int status_of(const char *key, struct object_status *out, struct error *err) {
    struct stat status;
    if (stat(path_for(key).text, &status) < 0) {
        error_errno(err, "cannot find %s", key);
        return explain(err);
    }
    out->size = status.st_size;
    FORMAT(out->version, "%ju %jd.%ld", (uintmax_t)status.st_ino, (intmax_t)status.st_ctim.tv_sec,
           status.st_ctim.tv_nsec);
    return 0;
}

static int get_range(const char *key, uint64_t offset, size_t size, void *out, struct error *err) {
    AUTO_CLOSE int fd = open(path_for(key).text, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read_at(fd, out, size, offset) == 0)
        return 0;
    error_errno(err, "cannot read %s", key);
    return explain(err);
}

static int make_parents(const char *key, struct error *err) {
    for (const char *slash = key; (slash = strchr(slash + 1, '/'));) {
        struct path folder = path_of("%s/%.*s", setting_text("volume.store"), (int)(slash - key), key);
        if (mkdir(folder.text, 0755) == 0
                ? file_sync(folder.text, err) < 0
                : errno != EEXIST && error_errno(err, "cannot create %s", folder.text) < 0)
            return err->code;
    }
    return 0;
}

static int begin(const char *key, void **out, struct error *err) {
    struct upload upload = {.path = path_for(key)};
    upload.draft = path_of("%s.part", upload.path.text);
    if (make_parents(key, err) < 0)
        return explain(err);
    (void)unlink(upload.draft.text);
    if ((upload.fd = open(upload.draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644)) < 0) {
        error_errno(err, "cannot create %s", key);
        return explain(err);
    }
    *out = xmemdup(&upload, sizeof upload);
    return 0;
}

static int put_part(void *arg, const struct part *part, struct error *err) {
    const struct upload *upload = arg;
    if (write_at(upload->fd, part->data, part->size, part->offset) < 0) {
        error_errno(err, "cannot write %s", upload->draft.text);
        return explain(err);
    }
    /* The disk works while the next part is being made. */
    (void)sync_file_range(upload->fd, (off_t)part->offset, (off_t)part->size, SYNC_FILE_RANGE_WRITE);
    return 0;
}

static int complete(void *arg, unsigned part_count, struct error *err) {
    struct upload *upload = arg;
    if (fsync(upload->fd) < 0 || rename(upload->draft.text, upload->path.text) < 0) {
        error_errno(err, "cannot finish %s", upload->path.text);
        return explain(err);
    }
    close_at(&upload->fd);
    return file_sync(upload->path.text, err) < 0 ? explain(err) : 0;
}

static void end(void *arg) {
    AUTO_FREE struct upload *upload = arg;
    if (upload->fd >= 0)
        (void)unlink(upload->draft.text);
    close_at(&upload->fd);
}

static int put(const char *key, const void *data, size_t size, struct error *err) {
    void *upload = NULL;
    if (begin(key, &upload, err) < 0 || !upload)
        return err->code;
    int r = put_part(upload, &(struct part){1, 0, data, size}, err) ?: complete(upload, 1, err);
    end(upload);
    return r;
}

static int remove_object(const char *key, struct error *err) {
    struct path path = path_for(key);
    if (access(setting_text("volume.store"), X_OK) < 0)
        return error_errno(err, "cannot reach the object store");
    if (tree_remove(PATH("%s.part", path.text), err) < 0 || tree_remove(path.text, err) < 0)
        return explain(err);
    /* It goes with its last object. */
    (void)rmdir(dirname(path.text));
    return 0;
}

const struct store directory_store = {get,   get_range, status_of, put, remove_object,
                                      begin, put_part,  complete,  end};
