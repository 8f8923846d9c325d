#include "modules.h"

#include <fnmatch.h>
#include <linux/major.h>
#include <lzma.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#include "base/fs.h"
#include "base/text.h"

/* Under /dev, which no disk has to make room for. */
#define MODULES "/dev/.modules"
#define FILE_MAX (32 * MIB)

enum {
    /* As many as the driver makes when it is loaded. */
    LOOP_DEVICES = 8
};

/* The pages of the buffer that the module does not fill are never touched. */
static int unpack(struct bytes *content, const char *file, struct error *err) {
    AUTO_BYTES struct bytes packed = TAKE_AS(*content, ((struct bytes){checked(malloc(FILE_MAX)), 0}));
    if (lzma_stream_buffer_decode(&(uint64_t){FILE_MAX}, 0, NULL, packed.data, &(size_t){0}, packed.size,
                                  content->data, &content->size, FILE_MAX) != LZMA_OK)
        return error_set(err, -EBADMSG, "%s is damaged", file);
    return 0;
}

static int insert(const char *file, struct error *err) {
    AUTO_BYTES struct bytes image = {0};
    if (file_read(PATH(MODULES "/%s", file), FILE_MAX, &image, err) < 0 ||
        (strstr(file, ".ko.xz") && unpack(&image, file, err) < 0))
        return err->code;
    return syscall(SYS_init_module, image.data, image.size, "") < 0 && errno != EEXIST
               ? error_errno(err, "cannot load %s", file)
               : 0;
}

/* "-" and "_" are the same in a module's name. */
static bool is_named(const char *line, const char *name) {
    const char *file = (char *)memrchr(line, '/', strcspn(line, ":")) ?: "/";
    for (file++; *name && (*file == *name || (*file && strchr("-_", *file) && strchr("-_", *name))); name++)
        file++;
    return !*name && skip_prefix(file, ".ko");
}

/* Debian's releases differ in which drivers they build into the kernel. */
static bool is_built_in(const char *name) {
    AUTO_BYTES struct bytes table = {0};
    (void)file_read(MODULES "/modules.builtin", FILE_MAX, &table, &(struct error){0});
    for (char *rest = (char *)table.data, *line; (line = strsep(&rest, "\n"));)
        if (is_named(line, name))
            return true;
    return false;
}

/* A line of modules.dep is "FILE: FILE...", to be loaded from the right. */
static int load_named(const char *name, struct error *err) {
    AUTO_BYTES struct bytes table = {0};
    if (file_read(MODULES "/modules.dep", FILE_MAX, &table, err) < 0)
        return err->code;
    for (char *rest = (char *)table.data, *line; (line = strsep(&rest, "\n"));) {
        if (!is_named(line, name))
            continue;
        for (char *space; (space = strrchr(line, ' ')); *space = '\0')
            if (insert(space + 1, err) < 0)
                return err->code;
        return insert(strsep(&line, ":"), err);
    }
    return error_set(err, -ENOENT, "there is no module %s", name);
}

/* A line of modules.alias is "alias PATTERN NAME". Of several, one may be for this CPU. */
int modules_load(const char *name, struct error *err) {
    AUTO_BYTES struct bytes table = {0};
    int r = load_named(name, err);
    if (r != -ENOENT || file_read(MODULES "/modules.alias", FILE_MAX, &table, err) < 0)
        return r;
    for (char *rest = (char *)table.data, *line; (line = strsep(&rest, "\n"));) {
        const char *word = strsep(&line, " "), *pattern = strsep(&line, " ");
        if (line && streq(word, "alias") && fnmatch(pattern, name, 0) == 0 && load_named(line, err) == 0)
            r = 0;
    }
    return r;
}

int modules_start(struct error *err) {
    static const char *const DRIVERS[] = {"virtio_mmio", "virtio_blk",     "virtio_console",
                                          "virtio_net",  "virtio_balloon", "vmw_vsock_virtio_transport"};
    if (mkdir(MODULES, 0755) < 0 || mount("/modules", MODULES, NULL, MS_BIND, NULL) < 0)
        return error_errno(err, "cannot mount the modules");
    for (size_t i = 0; i < COUNT(DRIVERS); i++)
        if (load_named(DRIVERS[i], err) < 0 && !is_built_in(DRIVERS[i]))
            return err->code;
    return file_put("/proc/sys/kernel/modprobe", "/proc/1/exe", err);
}

/* A line of modules.devname is "MODULE PATH cMAJOR:MINOR". */
void modules_make_devices(void) {
    AUTO_BYTES struct bytes table = {0};
    (void)file_read(MODULES "/modules.devname", FILE_MAX, &table, &(struct error){0});
    for (char *rest = (char *)table.data, *line; (line = strsep(&rest, "\n"));) {
        const char *module = strsep(&line, " "), *name = strsep(&line, " "), *major = strsep(&line, ":");
        if (!line || *module == '#')
            continue;
        struct path path = path_of("/dev/%s", name);
        dir_make_parents(path.text);
        (void)mknod(path.text, (*major == 'b' ? S_IFBLK : S_IFCHR) | 0600,
                    makedev(strtoul(major + 1, NULL, 10), strtoul(line, NULL, 10)));
    }
    for (int i = 0; i < LOOP_DEVICES; i++)
        (void)mknod(PATH("/dev/loop%d", i), S_IFBLK | 0600, makedev(LOOP_MAJOR, i));
    /* As udev has them. Their drivers check each caller's rights. */
    (void)chmod("/dev/fuse", 0666);
    (void)chmod("/dev/net/tun", 0666);
}

void modules_link(void) {
    struct utsname kernel;
    (void)uname(&kernel);
    struct path link = path_of("/lib/modules/%s", kernel.release);
    dir_make_parents(link.text);
    (void)!symlink(MODULES, link.text);
}
