#include "storage.h"

#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include "cli.h"
#include "host/host.h"
#include "model/lifecycle.h"
#include "pool/pool.h"
#include "settings/settings.h"

/*
 * nodatacow for the whole pool: a guest's overwrites then cost no metadata after the first, and no
 * reflink can fail for joining files of the two kinds. discard gives freed space back to the host.
 */
#define MOUNT_OPTIONS "nodatacow,discard=async"

enum {
    LOOP_ATTEMPTS = 8,
    RELEASE_WAIT_MS = 30000,
    RELEASE_STEP_MS = 10,
    BLOCK_SIZE_BYTES = 4096
};

int storage_check_btrfs(struct error *err) {
    AUTO_FREE char *mkfs = program_find("mkfs.btrfs");
    if (!mkfs)
        return error_set(err, -ENOENT, "mkfs.btrfs is missing; install the package btrfs-progs");
    if (access("/dev/loop-control", F_OK) < 0)
        return error_set(err, -ENOENT, "there is no /dev/loop-control; try `modprobe loop`");
    return 0;
}

/* A descriptor of the loop device that has this file, or -1. Two devices on one file would corrupt it. */
static int find_loop(const char *image) {
    struct stat file;
    AUTO_DIR DIR *devices = stat(image, &file) == 0 ? opendir("/sys/block") : NULL;
    DIR_FOREACH (entry, devices) {
        /* Only by name first: holding another's device open, however briefly, would delay its release. */
        AUTO_FREE char *backing = file_read_line(PATH("/sys/block/%s/loop/backing_file", entry->d_name));
        AUTO_CLOSE int fd = backing && strstr(backing, "/pool.img")
                                ? open(PATH("/dev/%s", entry->d_name), O_RDONLY | O_CLOEXEC)
                                : -1;
        struct loop_info64 info;
        if (fd >= 0 && ioctl(fd, LOOP_GET_STATUS64, &info) == 0 && info.lo_inode == file.st_ino &&
            info.lo_device == file.st_dev)
            return TAKE_FD(fd);
    }
    return -1;
}

static int attach_loop(const char *image, struct error *err) {
    AUTO_CLOSE int file = open(image, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return error_errno(err, "cannot open %s", image);
    AUTO_CLOSE int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    for (int attempt = 0; control >= 0 && attempt < LOOP_ATTEMPTS; attempt++) {
        AUTO_CLOSE int device =
            open(PATH("/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE)), O_RDWR | O_CLOEXEC);
        /* It goes with its last user. Direct I/O keeps the pool's data out of the host's cache a second time.
         */
        struct loop_config config = {.fd = file,
                                     .block_size = BLOCK_SIZE_BYTES,
                                     .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0)
            return TAKE_FD(device);
        if (errno != EBUSY)
            break;
    }
    return error_errno(err, "cannot get a loop device");
}

static bool is_mounted(const struct stack *stack) {
    struct stat outer, inner;
    return stat(stack->dir.text, &outer) == 0 && stat(IN_STACK(stack, "pool"), &inner) == 0 &&
           outer.st_dev != inner.st_dev;
}

static int mount_pool(const struct stack *stack, struct error *err) {
    struct path image = path_of("%s/pool.img", stack->dir.text);
    if (is_mounted(stack))
        return 0;
    AUTO_CLOSE int device = find_loop(image.text);
    if (device < 0 && (device = attach_loop(image.text, err)) < 0)
        return err->code;
    struct loop_info64 info;
    if (ioctl(device, LOOP_GET_STATUS64, &info) < 0 ||
        mount(PATH("/dev/loop%u", info.lo_number), IN_STACK(stack, "pool"), "btrfs",
              MS_NOATIME | MS_NOSUID | MS_NODEV, MOUNT_OPTIONS) < 0)
        return error_errno(err, "cannot mount %s as btrfs", image.text);
    return 0;
}

static int make_btrfs(const struct stack *stack, struct error *err) {
    struct path image = path_of("%s/pool.img", stack->dir.text);
    if (storage_check_btrfs(err) < 0)
        return err->code;
    /* The file is sparse. It is no larger than the room that there is, so the pool's free space is real. */
    int64_t mib = setting_int("up.pool_gib") * 1024 ?: host_free_disk_mib(stack->dir.text) * 8 / 10;
    AUTO_CLOSE int fd = open(image.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)(mib * MIB)) < 0)
        return error_errno(err, "cannot create %s", image.text);
    AUTO_FREE char *mkfs = program_find("mkfs.btrfs");
    return host_run((const char *[]){mkfs, "--quiet", "--nodiscard", "--metadata=single", image.text, NULL},
                    NULL, err)
               ?: mount_pool(stack, err);
}

static int make_pool(struct stack *stack, struct error *err) {
    const char *wanted = setting_text("up.pool");
    int r = streq(wanted, "directory") ? -ENOTSUP : storage_close(stack, err) ?: make_btrfs(stack, err);
    if (r < 0)
        (void)unlink(IN_STACK(stack, "pool.img"));
    if (r < 0 && streq(wanted, "btrfs"))
        return r;
    if (r < 0 && streq(wanted, "auto"))
        cli_note("using a plain directory as the pool, where each new VM may copy its disk: %s",
                 err->message);
    FORMAT(stack->pool, "%s", r < 0 ? "directory" : "btrfs");
    return stack_save(stack, err);
}

int storage_open(struct stack *stack, struct error *err) {
    /* A backup leaves the pool out. */
    bool is_missing = !*stack->pool || (streq(stack->pool, "btrfs") &&
                                        access(IN_STACK(stack, "pool.img"), F_OK) < 0 && errno == ENOENT);
    if (dir_make(IN_STACK(stack, "pool"), 0755, err) < 0 || (is_missing && make_pool(stack, err) < 0) ||
        (streq(stack->pool, "btrfs") && mount_pool(stack, err) < 0))
        return err->code;
    uid_t node = stack_uid(stack, USER_NODE), volume = stack_uid(stack, USER_VOLUME);
    const struct {
        const char *name;
        uid_t owner;
        /* The one other user that may enter. */
        gid_t guest;
    } areas[] = {{"pool/" POOL_CACHE, volume, node},
                 {"pool/" POOL_IMAGES, node, volume},
                 {"pool/" POOL_VMS, node},
                 {"pool/" POOL_NODE, node},
                 {"objects", volume}};
    for (size_t i = 0; i < COUNT(areas); i++) {
        struct path path = path_of("%s/%s", stack->dir.text, areas[i].name);
        AUTO_CLOSE int fd =
            stack_open_directory(path.text, areas[i].owner, areas[i].guest ? 0750 : 0700, err);
        if (fd < 0)
            return fd;
        if (areas[i].guest && fchown(fd, areas[i].owner, areas[i].guest) < 0)
            return error_errno(err, "cannot share %s", path.text);
    }
    return 0;
}

int storage_close(const struct stack *stack, struct error *err) {
    struct path pool = path_of("%s/pool", stack->dir.text), image = path_of("%s/pool.img", stack->dir.text);
    if (access(image.text, F_OK) < 0)
        return 0;
    /* A shell left in the pool must not keep the stack from stopping. */
    if (is_mounted(stack) && umount2(pool.text, 0) < 0 && umount2(pool.text, MNT_DETACH) < 0)
        return error_errno(err, "cannot unmount %s", pool.text);
    /* Other mount namespaces may hold copies of the mount. Removing its directory ends those too. */
    (void)rmdir(pool.text);
    for (int waited = 0; waited < RELEASE_WAIT_MS; waited += RELEASE_STEP_MS) {
        int device = find_loop(image.text);
        if (device < 0)
            return 0;
        close_at(&device);
        (void)usleep(RELEASE_STEP_MS * 1000);
    }
    return error_set(err, -EBUSY, "something still uses files in %s; end it, and try again", pool.text);
}

/* A file appears whole or not at all. `all` replaces those that exist. */
static int copy_folder(const char *from, const char *to, uid_t owner, bool all, struct error *err) {
    AUTO_DIR DIR *dir = opendir(from);
    if (!dir)
        return error_errno(err, "cannot open %s", from);
    AUTO_CLOSE int fd = stack_open_directory(to, owner, 0755, err);
    if (fd < 0)
        return fd;
    /* Through the descriptor, since the owner could swap the name for a link meanwhile. */
    struct path draft = path_of("/proc/self/fd/%d/.draft", fd);
    DIR_FOREACH (entry, dir) {
        struct path target = path_of("/proc/self/fd/%d/%s", fd, entry->d_name);
        if (streq(entry->d_name, "id") || (!all && access(target.text, F_OK) == 0))
            continue;
        (void)unlink(draft.text);
        if (file_clone(PATH("%s/%s", from, entry->d_name), draft.text, 0444, err) < 0 ||
            file_sync(draft.text, err) < 0)
            return err->code;
        if (rename(draft.text, target.text) < 0)
            return error_errno(err, "cannot finish %s", target.text);
    }
    return file_sync(to, err);
}

int storage_import(const struct stack *stack, struct bytes *releases, struct error *err) {
    struct path kernel = host_installed("share/berth/kernel"),
                templates = host_installed("share/berth/templates");
    AUTO_FREE char *shipped = file_read_line(PATH("%s/id", kernel.text));
    AUTO_FREE char *present = file_read_line(IN_STACK(stack, "kernel/id"));
    if (!shipped || file_read(PATH("%s/releases", templates.text), MIB, releases, err) < 0)
        return error_set(
            err, -ENOENT,
            "the guest kernel or the base template is missing; run deploy/quickstart --build-only");

    if (!present || !streq(present, shipped)) {
        (void)unlink(IN_STACK(stack, "kernel/id"));
        if (copy_folder(kernel.text, IN_STACK(stack, "kernel"), 0, true, err) < 0 ||
            file_replace(IN_STACK(stack, "kernel/id"), shipped, strlen(shipped), 0444, true, err) < 0)
            return err->code;
    }
    static const char *const KINDS[] = {"chunks", "templates"};
    for (size_t i = 0; i < COUNT(KINDS); i++)
        if (copy_folder(PATH("%s/%s", templates.text, KINDS[i]), IN_STACK(stack, "objects/%s", KINDS[i]),
                        stack_uid(stack, USER_VOLUME), false, err) < 0)
            return err->code;
    return 0;
}

static size_t count_sandboxes(const struct stack *stack, bool failed_too) {
    size_t count = 0;
    AUTO_DIR DIR *dir = opendir(IN_STACK(stack, "pool/" POOL_VMS));
    DIR_FOREACH (entry, dir) {
        AUTO_PB Berth__SandboxRecord *record = NULL;
        int r = record_read(IN_STACK(stack, "pool/" POOL_VMS "/%s/" POOL_RECORD, entry->d_name), &record,
                            &(struct error){0});
        count += r == 0 ? failed_too || lifecycle_holds_vm(record->state) : r != -ENOENT && r != -EBADMSG;
    }
    return count;
}

size_t storage_live_sandboxes(const struct stack *stack) {
    return count_sandboxes(stack, false);
}

bool storage_has_disks(const struct stack *stack) {
    return count_sandboxes(stack, true) > 0;
}
