/* berth cp. A directory goes as tar, which a child process packs or unpacks on the other end of a pipe. */
#include <libgen.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/draft.h"
#include "base/fs.h"
#include "commands.h"
#include "crypto/crypto.h"
#include "http/url.h"
#include "model/wire_error.h"
#include "tar/tar.h"

enum {
    PROGRESS_MS = 200,
    PIPE_CHUNK = 64 * 1024
};

struct copy {
    struct id sandbox_id;
    const char *user;
    struct request request;
    /* Where the bytes come from or go to. */
    int fd;
    /* The child on the other end of `fd`, or 0; and where it leaves its error. */
    pid_t child;
    int report_fd;
    struct error local_error;
    const char *label;
    bool shows_progress;
    int64_t started_at, shown_at;
    curl_off_t done;
};

static void copy_done(struct copy *copy) {
    request_done(&copy->request);
}

/* ---- Progress ---- */

static void show_progress(const struct copy *copy, curl_off_t total, const char *end) {
    double mib = (double)copy->done / MIB,
           seconds = (double)MAX(clock_monotonic_ms() - copy->started_at, 1) / 1000;
    char share[16] = "";
    if (total > 0)
        FORMAT(share, "  %3d%%", (int)((double)copy->done * 100 / (double)total));
    AUTO_FREE char *label = text_printable(copy->label);
    (void)fprintf(stderr, "\r%.40s  %.1f MiB%s  %.1f MiB/s\033[K%s", label, mib, share, mib / seconds, end);
}

static int on_progress(void *arg, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up) {
    struct copy *copy = arg;
    copy->done = up ?: down;
    if (clock_monotonic_ms() - copy->shown_at >= PROGRESS_MS) {
        copy->shown_at = clock_monotonic_ms();
        show_progress(copy, up ? up_total : down_total, "");
    }
    return 0;
}

/* ---- The child ---- */

static int write_to_pipe(void *fd, const void *data, size_t size, struct error *err) {
    return write_all(*(int *)fd, data, size) < 0 ? error_errno(err, "the transfer stopped") : 0;
}

static ssize_t read_from_pipe(void *fd, const void **data, struct error *err) {
    static uint8_t buffer[PIPE_CHUNK];
    *data = buffer;
    ssize_t got = read(*(int *)fd, buffer, sizeof buffer);
    return got < 0 ? error_errno(err, "the transfer stopped") : got;
}

static int unpack(int directory, int fd, struct error *err) {
    /* What a sandbox made gets no set-id bit here, and no permission that this user would not give. */
    mode_t mask = umask(0);
    umask(mask);
    int r = tar_unpack(directory, 0777 & ~mask, read_from_pipe, &fd, err);
    while (r == 0 && read_from_pipe(&fd, &(const void *){NULL}, err) > 0)
        continue;
    return r;
}

static int start_child(struct copy *copy, const char *path, bool packs, struct error *err) {
    AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int ends[2], report[2];
    if (directory < 0 || pipe2(ends, O_CLOEXEC) < 0 || pipe2(report, O_CLOEXEC) < 0 ||
        (copy->child = fork()) < 0)
        return error_errno(err, "%s", path);
    close_at(&ends[(copy->child == 0) != packs]);
    if (copy->child == 0) {
        if ((packs ? tar_pack(directory, write_to_pipe, &ends[1], err) : unpack(directory, ends[0], err)) < 0)
            (void)write_all(report[1], err, sizeof *err);
        _exit(err->code < 0);
    }
    close_at(&report[1]);
    copy->fd = ends[!packs];
    copy->report_fd = report[0];
    return 0;
}

static int await_child(struct copy *copy, struct error *err) {
    if (!copy->child)
        return 0;
    int status = 0;
    close_at(&copy->fd);
    (void)waitpid(TAKE_AS(copy->child, 0), &status, 0);
    AUTO_CLOSE int report = copy->report_fd;
    if (status != 0 && read(report, err, sizeof *err) != sizeof *err)
        error_set(err, -EIO, "the archive's process was killed");
    return status == 0 ? 0 : err->code;
}

/* ---- One transfer ---- */

static size_t on_upload(char *buffer, size_t unit, size_t size, void *arg) {
    struct copy *copy = arg;
    ssize_t got = read(copy->fd, buffer, size);
    if (got < 0)
        error_errno(&copy->local_error, "cannot read %s", copy->label);
    /* The body may end only once the archive is known to be whole. */
    return got < 0 || (got == 0 && await_child(copy, &copy->local_error) < 0) ? CURL_READFUNC_ABORT
                                                                              : (size_t)got;
}

static size_t on_download(char *data, size_t unit, size_t size, void *arg) {
    struct copy *copy = arg;
    if (!request_succeeded(&copy->request))
        return evbuffer_get_length(copy->request.answer) < MIB &&
                       evbuffer_add(copy->request.answer, data, size) == 0
                   ? size
                   : 0;
    if (write_all(copy->fd, data, size) == 0)
        return size;
    if (await_child(copy, &copy->local_error) == 0)
        error_errno(&copy->local_error, "cannot write %s", copy->label);
    return 0;
}

/* `size` is an upload's, or -1. */
static int transfer(struct copy *copy, const char *method, const char *route, const char *path,
                    const char *more, off_t size, struct error *err) {
    AUTO_FREE char *encoded = url_encode(path);
    AUTO_FREE char *user = url_encode(copy->user ?: "");
    AUTO_FREE char *url =
        xasprintf("/v1/sandboxes/%s/%s?path=%s&user=%s%s", copy->sandbox_id.text, route, encoded, user, more);
    int r = request_prepare(&copy->request, method, url, NULL, err);
    CURL *curl = copy->request.curl;
    if (r == 0 && streq(method, "PUT")) {
        (void)curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        (void)curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_upload);
        (void)curl_easy_setopt(curl, CURLOPT_READDATA, copy);
        (void)curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)size);
    } else if (r == 0) {
        (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_download);
        (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, copy);
    }
    if (r == 0) {
        (void)curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
        (void)curl_easy_setopt(curl, CURLOPT_XFERINFODATA, copy);
        (void)curl_easy_setopt(curl, CURLOPT_NOPROGRESS, (long)!copy->shows_progress);
        copy->started_at = copy->shown_at = clock_monotonic_ms();
        r = request_result(&copy->request, curl_easy_perform(curl), NULL, err);
        if (copy->shows_progress && (r == 0 || copy->shown_at > copy->started_at))
            show_progress(copy, r == 0 ? copy->done : 0, "\n");
    }
    /* What failed here is the cause, and the broken transfer only its effect. The reverse holds for the
     * child. */
    if (copy->local_error.code < 0)
        *err = copy->local_error;
    struct error child_error;
    if (await_child(copy, &child_error) < 0 && r == 0)
        return error_set(err, child_error.code, "%s", child_error.message);
    return r < 0 ? err->code : 0;
}

/* ---- The two directions ---- */

/* Follows a link at the end, by way of "/.". ERR_NOT_FOUND if there is nothing. */
static int remote_stat(const struct copy *copy, const char *path, bool *is_directory, mode_t *mode,
                       struct error *err) {
    for (int attempt = 0; attempt < 2; attempt++) {
        AUTO_FREE char *asked = xasprintf("%s%s", path, attempt ? "/." : "");
        AUTO_FREE char *encoded = base64_encode(asked, strlen(asked));
        AUTO_JSON json_t *body = json_pack("{ss ss*}", "path_base64", encoded, "user", copy->user);
        AUTO_JSON json_t *entry = NULL;
        if (api("POST", PATH("/v1/sandboxes/%s/files:stat", copy->sandbox_id.text), body, &entry, err) < 0)
            return attempt ? 0 : err->code;
        bool is_link = streq(json_member_text(entry, "file_type"), "symlink");
        *is_directory = streq(json_member_text(entry, "file_type"), "directory");
        *mode = is_link ? 0644 : json_member_int(entry, "mode") & 0777;
        if (!is_link)
            break;
    }
    return 0;
}

/* As cp has it: into a directory that exists, under the source's name; "dir/." stands for its content. */
static char *final_path(const char *source, const char *target, bool target_is_directory) {
    AUTO_FREE char *copy = xstrdup(source);
    const char *name = basename(copy);
    bool has_name = !streq(name, ".") && !streq(name, "..") && !streq(name, "/");
    bool inside = target_is_directory || target[strlen(target) - 1] == '/';
    return inside && has_name ? xasprintf("%s/%s", target, name) : xstrdup(target);
}

static int copy_in(struct copy *copy, const char *source, const char *target, struct error *err) {
    if (streq(source, "-")) {
        copy->fd = STDIN_FILENO;
        return transfer(copy, "PUT", "files", target, "", -1, err);
    }
    AUTO_CLOSE int fd = open(source, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "%s", source);
    bool into = false;
    int r = remote_stat(copy, target, &into, &(mode_t){0}, err);
    if (r < 0 && r != ERR_NOT_FOUND)
        return r;
    AUTO_FREE char *path = final_path(source, target, into);
    if (S_ISDIR(status.st_mode))
        return start_child(copy, source, true, err) ?: transfer(copy, "PUT", "archive", path, "", -1, err);
    copy->fd = fd;
    bool sized = S_ISREG(status.st_mode) && status.st_blocks > 0;
    return transfer(copy, "PUT", "files", path, PATH("&mode=%o", status.st_mode & 0777),
                    sized ? status.st_size : -1, err);
}

static int copy_out(struct copy *copy, const char *source, const char *target, struct error *err) {
    bool is_directory = false;
    mode_t mode = 0, mask = umask(0);
    umask(mask);
    if (remote_stat(copy, source, &is_directory, &mode, err) < 0)
        return err->code;
    struct stat status;
    bool exists = stat(target, &status) == 0;
    /* Such as /dev/null or /dev/stdout, which must be written to and not replaced. */
    bool is_special = exists && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
    if (streq(target, "-") || is_special) {
        AUTO_CLOSE int fd = is_special ? open(target, O_WRONLY | O_CLOEXEC) : dup(STDOUT_FILENO);
        copy->fd = fd;
        return fd < 0 ? error_errno(err, "%s", target)
                      : transfer(copy, "GET", is_directory ? "archive" : "files", source, "", -1, err);
    }
    if (!exists && target[strlen(target) - 1] == '/')
        (void)mkdir(target, 0777);
    AUTO_FREE char *path = final_path(source, target, exists && S_ISDIR(status.st_mode));
    if (is_directory) {
        (void)mkdir(path, 0777);
        /* An earlier copy may have left it, so it is the sandbox's link and not the user's. */
        if (!streq(path, target) && lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
            return error_set(err, -ELOOP, "%s is a symbolic link; remove it, or name its target", path);
        return start_child(copy, path, false, err) ?: transfer(copy, "GET", "archive", source, "", -1, err);
    }

    AUTO_FREE char *parent = xstrdup(path);
    AUTO_CLOSE int directory = open(dirname(parent), O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO(draft_done) struct draft draft = DRAFT_NONE;
    if (directory < 0 || draft_open(&draft, directory) < 0)
        return error_errno(err, "cannot write %s", path);
    copy->fd = draft.fd;
    if (transfer(copy, "GET", "files", source, "", -1, err) < 0)
        return err->code;
    return draft_commit(&draft, basename(path), mode & ~mask) < 0 ? error_errno(err, "cannot write %s", path)
                                                                  : 0;
}

/* As scp has it: a colon before any slash. */
static const char *remote_colon(const char *word) {
    size_t at = strcspn(word, ":/");
    return at > 0 && word[at] == ':' ? word + at : NULL;
}

static int cp(const struct arguments *arguments, struct error *err) {
    const char *source = arguments->words.items[0], *target = arguments->words.items[1];
    const char *colon = remote_colon(source) ?: remote_colon(target);
    bool outward = remote_colon(source);
    if (!colon || (outward && remote_colon(target)) || !*source || !*target)
        return error_set(
            err, -EINVAL,
            "exactly one of the two must be SANDBOX:PATH; write a local name with a colon as ./NAME");
    const char *remote = outward ? source : target, *path = colon[1] ? colon + 1 : ".";
    AUTO_FREE char *reference = xmemdup(remote, colon - remote);
    AUTO(copy_done)
    struct copy copy = {.user = option(arguments, "user"),
                        .label = outward ? target : source,
                        .shows_progress = isatty(STDERR_FILENO) && !option(arguments, "quiet")};
    if (sandbox_resolve(reference, &copy.sandbox_id, err) < 0)
        return err->code;
    return outward ? copy_out(&copy, path, target, err) : copy_in(&copy, source, path, err);
}

const struct command command_cp = {
    .name = "cp",
    .usage = "[OPTION]... SOURCE TARGET  (one is SANDBOX:PATH; the other is local, or - for stdin or stdout)",
    .summary = "Copy a file or directory into or out of a sandbox",
    .options = {{"user", 'u', "USER", "Act as this user in the sandbox (root)"},
                {"quiet", 'q', NULL, "Show no progress"}},
    .min_words = 2,
    .max_words = 2,
    .run = cp,
};
