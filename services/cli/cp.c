/* berth cp. */
#include <libgen.h>

#include "base/draft.h"
#include "base/fs.h"
#include "commands.h"
#include "crypto/crypto.h"
#include "http/url.h"
#include "model/wire_error.h"
#include "transfer.h"

struct copy {
    struct id sandbox_id;
    const char *user;
    struct transfer transfer;
};

/* `size` is an upload's, or -1. */
static int transfer(struct copy *copy, const char *method, const char *route, const char *path,
                    const char *more, off_t size, struct error *err) {
    AUTO_FREE char *encoded = url_encode(path);
    AUTO_FREE char *user = url_encode(copy->user ?: "");
    AUTO_FREE char *url =
        xasprintf("/v1/sandboxes/%s/%s?path=%s&user=%s%s", copy->sandbox_id.text, route, encoded, user, more);
    return transfer_run(&copy->transfer, method, url, size, NULL, err);
}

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
        copy->transfer.fd = STDIN_FILENO;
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
        return transfer_use_directory(&copy->transfer, source, true, NULL, err)
                   ?: transfer(copy, "PUT", "archive", path, "", -1, err);
    copy->transfer.fd = fd;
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
        copy->transfer.fd = fd;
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
        return transfer_use_directory(&copy->transfer, path, false, NULL, err)
                   ?: transfer(copy, "GET", "archive", source, "", -1, err);
    }

    AUTO_FREE char *parent = xstrdup(path);
    AUTO_CLOSE int directory = open(dirname(parent), O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO(draft_done) struct draft draft = DRAFT_NONE;
    if (directory < 0 || draft_open(&draft, directory) < 0)
        return error_errno(err, "cannot write %s", path);
    copy->transfer.fd = draft.fd;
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
    /* An unset variable gives these, as in "$BOX:/file" and "box:$FILE". */
    if (*source == ':' || *target == ':')
        return error_set(err, -EINVAL, "no sandbox is named before the colon; write a local name as ./NAME");
    if (outward && !colon[1])
        return error_set(err, -EINVAL,
                         "no path follows the colon; for the whole working directory, write %s.", source);
    const char *remote = outward ? source : target, *path = colon[1] ? colon + 1 : ".";
    AUTO_FREE char *reference = xmemdup(remote, colon - remote);

    struct copy copy = {.user = option(arguments, "user"),
                        .transfer.label = outward ? target : source,
                        .transfer.shows_progress = isatty(STDERR_FILENO) && !option(arguments, "quiet")};
    if (sandbox_resolve(reference, &copy.sandbox_id, err) < 0)
        return err->code;
    return outward ? copy_out(&copy, path, target, err) : copy_in(&copy, source, path, err);
}

const struct command command_cp = {
    .name = "cp",
    .usage = "[OPTION]... SOURCE TARGET  (one is SANDBOX:PATH; the other is local, or - for stdin or stdout)",
    .summary = "Copy a file or directory into or out of a sandbox",
    .options = {{"user", 'u', "USER", "Act as this user in the sandbox (the template's)"},
                {"quiet", 'q', NULL, "Show no progress"}},
    .min_words = 2,
    .max_words = 2,
    .run = cp,
};
