#include "files.h"

#include <libgen.h>

#include "base/fs.h"
#include "base/text.h"
#include "identity.h"

char *path_join(const char *directory, const char *name) {
    return xasprintf("%s%s%s", directory, directory[strlen(directory) - 1] == '/' ? "" : "/", name);
}

int file_make_directories(const char *path, bool durable, struct error *err) {
    struct stat status;
    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode)
                   ? 0
                   : error_set(err, -EEXIST, "%.300s exists, and is not a directory", path);
    AUTO(strings_done) struct strings made = {0};
    AUTO_FREE char *part = xasprintf("%s/", path);
    for (char *slash = part; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(part, 0755) == 0)
            strings_add(&made, "%s", part);
        else if (errno != EEXIST)
            return error_errno(err, "cannot make %.300s", part);
    }
    /* Afterwards, so that one commit of the file system's journal covers them all. */
    for (size_t i = 0; durable && i < made.count; i++)
        if (file_sync_parent(made.items[i], err) < 0)
            return err->code;
    return 0;
}

static int file_stat(struct job *job, const Berth__Guest__File *request, const char *path,
                     struct error *err) {
    return file_send_entry(job, path, err);
}

static int file_mkdir(struct job *job, const Berth__Guest__File *request, const char *path,
                      struct error *err) {
    struct stat old;
    bool existed = stat(path, &old) == 0;
    /* E2B's clients look for "already exists". */
    if (request->e2b && existed)
        return S_ISDIR(old.st_mode)
                   ? error_set(err, -EEXIST, "the directory %.300s already exists", path)
                   : error_set(err, -EINVAL, "%.300s already exists, and is not a directory", path);
    if (request->recursive && file_make_directories(path, true, err) < 0)
        return err->code;
    if ((!request->recursive && mkdir(path, 0755) < 0) ||
        (request->has_mode && !existed && chmod(path, request->mode) < 0))
        return error_errno(err, "cannot make %.300s", path);
    if (file_sync_directory(path, err) < 0 || file_sync_parent(path, err) < 0)
        return err->code;
    return file_send_entry(job, path, err);
}

static int file_remove(struct job *job, const Berth__Guest__File *request, const char *path,
                       struct error *err) {
    struct stat status, root;
    if (lstat(path, &status) < 0)
        return error_errno(err, "%.300s", path);
    /* As rm has it: "dir/.." would empty a directory that was not named. */
    const char *name = strrchr(path, '/') + 1;
    if (streq(name, ".") || streq(name, "..") ||
        (stat("/", &root) == 0 && root.st_ino == status.st_ino && root.st_dev == status.st_dev))
        return error_set(err, -EINVAL, "\"/\", \".\" and \"..\" cannot be removed");
    if (request->recursive)
        return tree_remove(path, err) ?: file_sync_parent(path, err);
    if (remove(path) < 0)
        return error_errno(err, "cannot remove %.300s%s", path,
                           errno == ENOTEMPTY ? " without `recursive`" : "");
    return file_sync_parent(path, err);
}

static int file_rename(struct job *job, const Berth__Guest__File *request, const char *path,
                       struct error *err) {
    AUTO_FREE char *target = NULL;
    if (job_path(job, request->new_path, &target, err) < 0)
        return err->code;
    AUTO_FREE char *parent = xstrdup(target);
    if (lstat(path, &(struct stat){0}) < 0)
        return error_errno(err, "%.300s", path);
    if (file_make_directories(dirname(parent), true, err) < 0)
        return err->code;
    if (rename(path, target) < 0)
        return error_errno(err, "cannot rename %.200s to %.200s", path, target);
    if (file_sync_parent(target, err) < 0 || file_sync_parent(path, err) < 0)
        return err->code;
    return file_send_entry(job, target, err);
}

#define ACTION(name) BERTH__GUEST__ACTION__ACTION_##name

static file_fn *const ACTIONS[] = {
    [ACTION(STAT)] = file_stat,
    [ACTION(LIST)] = file_list,
    [ACTION(MKDIR)] = file_mkdir,
    [ACTION(REMOVE)] = file_remove,
    [ACTION(RENAME)] = file_rename,
    [ACTION(READ)] = file_read_content,
    [ACTION(WRITE)] = file_write_content,
    [ACTION(READ_ARCHIVE)] = file_read_archive,
    [ACTION(WRITE_ARCHIVE)] = file_write_archive,
    [ACTION(WATCH)] = file_watch,
    [ACTION(KEEP_WATCH)] = file_keep_watch,
    [ACTION(POLL_WATCH)] = file_poll_watch,
    [ACTION(DROP_WATCH)] = file_poll_watch,
    [ACTION(APPLY_LAYER)] = file_write_layer,
    [ACTION(MERGE_LAYER)] = file_write_layer,
    [ACTION(UPDATE_LAYER)] = file_write_layer,
    [ACTION(READ_LAYER)] = file_read_layer,
};

int file_perform(struct job *job, const Berth__Guest__File *request, struct error *err) {
    AUTO_FREE char *path = NULL;
    if (job_path(job, request->path, &path, err) < 0)
        return err->code;
    /* "link/" names the link here, so that a recursive remove never goes through one. A write wants to know.
     */
    for (size_t length = strlen(path);
         request->action != ACTION(WRITE) && length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    return ACTIONS[request->action](job, request, path, err);
}

int serve_file(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    if ((size_t)request->file->action >= COUNT(ACTIONS) || !ACTIONS[request->file->action])
        return error_set(err, ERR_FAILED_PRECONDITION, "this sandbox's guestd is too old for that request");
    Berth__Guest__File file = *request->file;
    const char *workdir =
        identity()->config && *identity()->config->workdir ? identity()->config->workdir : "~";
    if (file.e2b && file.path.len == 0)
        file.path = pb_bytes(workdir, strlen(workdir));
    return job_start(stream, &file, identity_user(file.user), err);
}
