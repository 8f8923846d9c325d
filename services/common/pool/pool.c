#include "pool/pool.h"

#include <btrfsutil.h>

#include "base/pb.h"
#include "base/text.h"
#include "host/host.h"
#include "settings/settings.h"

struct path pool_path(const char *area, const char *id, const char *file) {
    return path_of("%s/%s%s%s%s%s", setting_text("node.pool_dir"), area, *id ? "/" : "", id, *file ? "/" : "",
                   file);
}

int pool_make_directory(const char *path, mode_t mode, struct error *err) {
    /* Where this fails for a reason other than the file system's kind, so does the directory. */
    (void)btrfs_util_create_subvolume(path, 0, NULL, NULL);
    return dir_make(path, mode, err);
}

int64_t pool_free_mib(void) {
    int64_t pool = host_free_disk_mib(setting_text("node.pool_dir"));
    /* A btrfs pool is a sparse file beside its mount point, and needs room there too. */
    int64_t beneath = host_free_disk_mib(PATH("%s/..", setting_text("node.pool_dir")));
    return MIN(pool, beneath);
}

bool pool_is_tight(void) {
    return pool_free_mib() < 2 * setting_int("node.min_free_disk_mib");
}

int pool_check_room(const char *what, int64_t mib, struct error *err) {
    intmax_t wanted = mib + setting_int("node.min_free_disk_mib"), room = pool_free_mib();
    if (room < wanted)
        return error_set(err, -ENOSPC,
                         "the node's pool is too full for the %s: it needs %jd MiB, and has %jd", what,
                         wanted, room);
    return 0;
}

void pool_reclaim(const char *area) {
    AUTO_CLOSE int fd = pool_is_tight() ? open(POOL_PATH(area, "", ""), O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0)
        (void)syncfs(fd);
}

/* Every record has its format as its first field. */
static int read_versioned(const char *path, const ProtobufCMessageDescriptor *type, void **out,
                          struct error *err) {
    AUTO_BYTES struct bytes content = {0};
    if (file_read(path, MIB, &content, err) < 0)
        return err->code;
    /* What a power cut leaves of a record that was never flushed. */
    if (content.size == 0)
        return error_set(err, -ENOENT, "%s is empty", path);
    AUTO_PB void *record = pb_unpack(type, content.data, content.size);
    uint32_t format = record ? *(const uint32_t *)((const char *)record + type->fields[0].offset) : 0;
    if (format > RECORD_FORMAT)
        return error_set(err, -EPROTO, "%s was written by a newer Berth", path);
    *out = format ? TAKE(record) : NULL;
    return 0;
}

int record_read(const char *path, Berth__SandboxRecord **out, struct error *err) {
    AUTO_PB Berth__SandboxRecord *record = NULL;
    if (read_versioned(path, &berth__sandbox_record__descriptor, (void **)&record, err) < 0)
        return err->code;
    if (!record || !record->spec || !record->spec->resources)
        return error_set(err, -EBADMSG, "%s is damaged", path);
    *out = TAKE(record);
    return 0;
}

int jail_file_make(const char *vm_id, const char *file, struct bytes content, struct error *err) {
    struct path path = pool_path(POOL_VMS, vm_id, file);
    AUTO_CLOSE int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0660);
    if (fd < 0 || fchmod(fd, 0660) < 0 || write_all(fd, content.data, content.size) < 0)
        return error_errno(err, "cannot make %s", path.text);
    return 0;
}

bool image_name_valid(const char *name) {
    return text_is(name, LOWER DIGITS "_", 1, 63);
}

int image_record_read(const char *name, Berth__ImageRecord **out, struct error *err) {
    struct path path = pool_path(POOL_IMAGES, name, POOL_RECORD);
    AUTO_PB Berth__ImageRecord *record = NULL;
    if (read_versioned(path.text, &berth__image_record__descriptor, (void **)&record, err) < 0)
        return err->code;
    if (!record || !record->image || !record->image->resources)
        return error_set(err, -EBADMSG, "%s is damaged", path.text);
    *out = TAKE(record);
    return 0;
}
