#include "furnish.h"

#include <sys/sendfile.h>
#include <sys/statfs.h>

#include "base/fs.h"
#include "base/loop.h"
#include "base/text.h"
#include "modules.h"
#include "network/link.h"
#include "trust/trust.h"

#define RESOLVERS "/etc/resolv.conf"

enum {
    RUN_DEPTH_MAX = 8
};

void furnish_file(const char *path, const char *text, mode_t mode) {
    AUTO_BYTES struct bytes content = {0};
    struct error ignored;
    if (file_read(path, strlen(text), &content, &ignored) == 0 && streq((char *)content.data, text))
        return;
    dir_make_parents(path);
    (void)file_replace(path, text, strlen(text), mode, false, &ignored);
}

void furnish_link(const char *path, const char *target) {
    struct path now = {0};
    if (readlink(path, now.text, sizeof now.text - 1) > 0 && streq(now.text, target))
        return;
    dir_make_parents(path);
    (void)unlink(path);
    (void)!symlink(target, path);
}

/* The gateway answers in the place of any IPv4 server outside the guest. */
static void name_a_resolver(bool keep_inner) {
    AUTO_BYTES struct bytes content = {0};
    (void)file_read(RESOLVERS, MIB, &content, &(struct error){0});
    for (char *rest = (char *)content.data, *line; (line = strsep(&rest, "\n"));) {
        const char *server = skip_prefix(line, "nameserver");
        if (server &&
            (keep_inner || (!skip_prefix(server + strspn(server, SPACES), "127.") && !strchr(server, ':'))))
            return;
    }
    furnish_file(RESOLVERS, "nameserver " GATEWAY_ADDRESS_TEXT "\n", 0644);
}

/* Its name sorts first, so that the image's own scripts build on it. `su -` clears the variables. */
static void write_login_script(void) {
    static const char RESTORE_PATH[] =
        "# Written by Berth. A login keeps the PATH that it was given, ahead of what /etc/profile has added.\n"
        "case :$PATH: in *:\"${" SAVED_PATH ":-$PATH}\":*) ;; *)\n"
        "    berth_rest=$PATH: PATH=$" SAVED_PATH "\n"
        "    while [ -n \"$berth_rest\" ]; do\n"
        "        case :$PATH: in *:\"${berth_rest%%:*}\":*) ;; *) PATH=$PATH:${berth_rest%%:*} ;; esac\n"
        "        berth_rest=${berth_rest#*:}\n"
        "    done\n"
        "    unset berth_rest ;;\n"
        "esac\n";
    if (access("/etc/profile.d", F_OK) < 0)
        return;
    AUTO_BUFFER struct evbuffer *script = checked(evbuffer_new());
    (void)evbuffer_add(script, RESTORE_PATH, strlen(RESTORE_PATH));
    for (const struct trust_variable *each = TRUST_VARIABLES; each->name; each++)
        (void)evbuffer_add_printf(script, "export %s=\"${%s-%s}\"\n", each->name, each->name, each->value);
    (void)evbuffer_add(script, "", 1);
    furnish_file("/etc/profile.d/00-berth.sh", (char *)evbuffer_pullup(script, -1), 0644);
}

void furnish_disk(void) {
    (void)mkdir("/etc", 0755);
    (void)mkdir("/root", 0700);
    if (mkdir("/tmp", 0) == 0)
        (void)chmod("/tmp", 01777);
    /* A file there would be stale. */
    struct stat status;
    if (lstat("/etc/mtab", &status) < 0 || !S_ISLNK(status.st_mode))
        furnish_link("/etc/mtab", "/proc/mounts");
    name_a_resolver(true);
    write_login_script();
    modules_link();
}

void furnish_layer(void) {
    furnish_disk();
    name_a_resolver(false);
}

/* ---- /run ---- */

static bool copy_file(int from, const char *name, const char *to, const struct stat *status) {
    AUTO_CLOSE int source = openat(from, name, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int target = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return sendfile(target, source, NULL, status->st_size) == status->st_size;
}

static bool copy_link(int from, const char *name, const char *to) {
    struct path target = {0};
    return readlinkat(from, name, target.text, sizeof target.text - 1) > 0 && symlink(target.text, to) == 0;
}

/* A build's step that started a server leaves these, and they could keep it from starting again. */
static bool is_stale(const char *name) {
    return words_have(".pid .lock", strrchr(name, '.') ?: name) || streq(name, "pid");
}

/* Files are copied while they fit in `room`. */
static void copy_tree(int from, const char *to, int depth, int64_t *room) {
    AUTO_DIR DIR *dir = depth < RUN_DEPTH_MAX ? dir_open_at(from, ".") : NULL;
    DIR_FOREACH (entry, dir) {
        struct stat status;
        AUTO_FREE char *path = xasprintf("%s/%s", to, entry->d_name);
        if (fstatat(from, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        bool made = false;
        if (S_ISDIR(status.st_mode)) {
            made = mkdir(path, 0700) == 0;
        } else if (S_ISLNK(status.st_mode)) {
            made = copy_link(from, entry->d_name, path);
        } else if (S_ISREG(status.st_mode) && status.st_size <= *room && !is_stale(entry->d_name)) {
            made = copy_file(from, entry->d_name, path, &status);
            *room -= roundup(status.st_size, 4 * (int64_t)KIB);
        }
        if (!made || lchown(path, status.st_uid, status.st_gid) < 0 || S_ISLNK(status.st_mode) ||
            chmod(path, status.st_mode & ALLPERMS) < 0 || !S_ISDIR(status.st_mode))
            continue;
        AUTO_CLOSE int below = openat(from, entry->d_name, O_PATH | O_DIRECTORY | O_CLOEXEC);
        copy_tree(below, path, depth + 1, room);
    }
}

void furnish_run(int covered) {
    struct statfs status;
    int64_t room = statfs("/run", &status) < 0 ? 0 : (int64_t)status.f_blocks * status.f_bsize / 2;
    copy_tree(covered, "/run", 0, &room);
}
