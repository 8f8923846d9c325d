#include "stack.h"

#include "base/text.h"
#include "settings/settings.h"

#define DEFAULT_DIR "/var/lib/berth"

enum {
    STACK_FORMAT = 1,
    /* Above the ranges that accounts and containers are given, and below 2^31. */
    UID_RANGE_START = 1900000000,
    UIDS_PER_STACK = 16384,
    UID_RANGE_SLOTS = 15000,
    DIR_LENGTH_MAX = 900,
};

int stack_locate(struct stack *stack, const char *dir, struct error *err) {
    dir = dir ?: getenv("BERTH_DIR") ?: DEFAULT_DIR;
    AUTO_FREE char *real = realpath(dir, NULL);
    AUTO_FREE char *cwd = get_current_dir_name();
    *stack = (struct stack){.dir = real || *dir == '/' ? path_of("%s", real ?: dir)
                                                       : path_of("%s/%s", cwd ?: "", dir)};
    if (!*dir || !*stack->dir.text || strlen(stack->dir.text) > DIR_LENGTH_MAX || streq(stack->dir.text, "/"))
        return error_set(err, -EINVAL, "--dir must name a directory of its own, in at most %d bytes",
                         DIR_LENGTH_MAX);
    return 0;
}

static bool only_root_can_write(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && status.st_uid == 0 && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

int stack_load(struct stack *stack, struct error *err) {
    AUTO(bytes_wipe) struct bytes content = {0};
    int r = file_read(IN_STACK(stack, "stack.json"), 64 * KIB, &content, err);
    if (r == -ENOENT || r == -ENOTDIR)
        return error_set(err, -ENOENT,
                         "there is no stack in %s; start one with `berth up`, or name it with --dir",
                         stack->dir.text);
    if (r == -EACCES)
        return error_set(err, r, "only root can read the stack in %s; run this with sudo", stack->dir.text);
    if (r < 0)
        return r;

    /* Root acts on what is in there. */
    if (!only_root_can_write(stack->dir.text) || !only_root_can_write(IN_STACK(stack, "stack.json")))
        return error_set(err, -EPERM,
                         "%s and its stack.json must belong to root, and be writable by nobody else",
                         stack->dir.text);
    AUTO_JSON json_t *json = json_loads((const char *)content.data, 0, NULL);
    if (json_member_int(json, "format") > STACK_FORMAT)
        return error_set(err, -EPROTO, "the stack in %s was last used by a newer Berth", stack->dir.text);
    stack->id = id_from(json_member_text(json, "id"));
    stack->api_key = id_from(json_member_text(json, "api_key"));
    stack->uid_base = json_member_int(json, "uid_base");
    stack->nats_port = json_member_int(json, "nats_port");
    FORMAT(stack->secret.text, "%s", json_member_text(json, "secret"));
    FORMAT(stack->pool, "%s", json_member_text(json, "pool"));
    stack->joined = json_is_true(json_object_get(json, "joined"));
    FORMAT(stack->store, "%s", json_member_text(json, "store"));
    if (!id_valid(stack->id.text, "berth-") || !text_is(stack->secret.text, HEX_DIGITS, 64, 64) ||
        stack->uid_base <= 0)
        return error_set(err, -EBADMSG, "%s is damaged", IN_STACK(stack, "stack.json"));
    return 0;
}

int stack_save(const struct stack *stack, struct error *err) {
    AUTO_JSON json_t *json =
        json_pack("{si ss ss ss sI sI ss ss sb}", "format", STACK_FORMAT, "id", stack->id.text, "secret",
                  stack->secret.text, "api_key", stack->api_key.text, "uid_base", (json_int_t)stack->uid_base,
                  "nats_port", (json_int_t)stack->nats_port, "pool", stack->pool, "store", stack->store,
                  "joined", stack->joined);
    AUTO_FREE char *text = json_line(json);
    return file_replace(IN_STACK(stack, "stack.json"), text, strlen(text), 0600, true, err);
}

int stack_make_directory(const struct stack *stack, struct error *err) {
    struct stack existing = *stack;
    int r = stack_load(&existing, err);
    if (r != -ENOENT)
        return r;
    /* A purge removes the whole directory, so it must never hold anything else. */
    AUTO_DIR DIR *dir = opendir(stack->dir.text);
    DIR_FOREACH (entry, dir)
        if (!streq(entry->d_name, "lock") && !streq(entry->d_name, "lost+found"))
            return error_set(err, -ENOTEMPTY, "%s is not empty and holds no stack; name another with --dir",
                             stack->dir.text);
    dir_make_parents(stack->dir.text);
    return stack_own_directory(stack->dir.text, 0, 0755, err);
}

int stack_load_or_create(struct stack *stack, struct error *err) {
    int r = stack_load(stack, err);
    if (r != -ENOENT)
        return r;
    struct {
        struct sha256 secret;
        uint8_t key[20];
        uint32_t slot;
    } random;
    random_fill(&random, sizeof random);
    FORMAT(stack->id.text, "berth-%.12s", id_new("").text);
    FORMAT(stack->api_key.text, "e2b_");
    hex_encode(random.key, sizeof random.key, stack->api_key.text + strlen("e2b_"));
    stack->joined = *stack->grant.text;
    stack->secret = sha256_to_hex(random.secret);
    stack->uid_base =
        setting_int("up.uid_base") ?: UID_RANGE_START + random.slot % UID_RANGE_SLOTS * UIDS_PER_STACK;
    return stack_save(stack, err);
}

uid_t stack_uid(const struct stack *stack, enum stack_user user) {
    return stack->uid_base + user;
}

struct sha256 stack_derive(const struct stack *stack, const char *purpose, const char *name) {
    AUTO_FREE char *label = xasprintf("%s %s", purpose, name);
    return hmac_sha256(stack->secret.text, strlen(stack->secret.text), label, strlen(label));
}

int stack_lock(const struct stack *stack, struct error *err) {
    AUTO_CLOSE int fd = open(IN_STACK(stack, "lock"), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "cannot open %s", IN_STACK(stack, "lock"));
    if (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
        return error_set(err, -EAGAIN, "another `berth up` or `berth down` is working on %s",
                         stack->dir.text);
    (void)TAKE_FD(fd);
    return 0;
}

/* Never in the holder itself: closing any descriptor of the file would release its lock. */
pid_t stack_holder(const struct stack *stack) {
    AUTO_CLOSE int fd = open(IN_STACK(stack, "lock"), O_RDONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_WRLCK};
    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

json_t *stack_status(const struct stack *stack) {
    AUTO_JSON json_t *status = json_load_file(IN_STACK(stack, "run/status.json"), 0, NULL);
    pid_t pid = (pid_t)json_member_int(status, "pid");
    /* Others cannot open the lock, or they could hold it. They go by whether the process exists. */
    bool alive = geteuid() == 0 ? pid == stack_holder(stack) : access(PATH("/proc/%d", pid), F_OK) == 0;
    return pid > 0 && alive ? TAKE(status) : NULL;
}

int stack_open_directory(const char *path, uid_t owner, mode_t mode, struct error *err) {
    /* Some lie inside a service's own directory, where it could have put a link. */
    AUTO_CLOSE int fd = mkdir(path, mode) < 0 && errno != EEXIST
                            ? -1
                            : open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fchmod(fd, mode) < 0)
        return error_errno(err, "cannot create the directory %s", path);
    if (fchown(fd, owner, owner) < 0)
        return error_errno(err, "cannot give %s to user %u (in a user namespace, set up.uid_base)", path,
                           owner);
    return TAKE_FD(fd);
}

int stack_own_directory(const char *path, uid_t owner, mode_t mode, struct error *err) {
    AUTO_CLOSE int fd = stack_open_directory(path, owner, mode, err);
    return MIN(fd, 0);
}

int stack_own_file(const char *path, const char *text, uid_t owner, struct error *err) {
    if (file_replace(path, text, strlen(text), 0400, false, err) < 0)
        return err->code;
    return lchown(path, owner, owner) < 0 ? error_errno(err, "cannot give %s to user %u", path, owner) : 0;
}
