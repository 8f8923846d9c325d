#include "pool/pool.h"

#include <btrfsutil.h>

#include "base/pb.h"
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

int record_read(const char *path, Berth__SandboxRecord **out, struct error *err) {
    AUTO_BYTES struct bytes content = {0};
    if (file_read(path, MIB, &content, err) < 0)
        return err->code;
    AUTO_PB Berth__SandboxRecord *record =
        pb_unpack(&berth__sandbox_record__descriptor, content.data, content.size);
    if (record && record->format > RECORD_FORMAT)
        return error_set(err, -EPROTO, "%s was written by a newer Berth", path);
    if (!record || record->format == 0 || !record->spec || !record->spec->resources)
        return error_set(err, -EBADMSG, "%s is damaged", path);
    *out = TAKE(record);
    return 0;
}
