#include "store.h"

#include "base/fs.h"
#include "settings/settings.h"

static struct path object_path(const char *kind, struct sha256 name) {
    return path_of("%s/%s/%s", setting_text("volume.store"), kind, sha256_to_hex(name).text);
}

int store_get(const char *kind, struct sha256 name, size_t limit, struct bytes *out, struct error *err) {
    return file_read(object_path(kind, name).text, limit, out, err);
}

int store_put(const char *kind, struct sha256 name, const void *data, size_t size, struct error *err) {
    return dir_make(PATH("%s/%s", setting_text("volume.store"), kind), 0755, err)
               ?: file_replace(object_path(kind, name).text, data, size, 0644, false, err);
}

int store_flush(struct error *err) {
    AUTO_CLOSE int fd = open(setting_text("volume.store"), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || syncfs(fd) < 0 ? error_errno(err, "cannot flush the object store") : 0;
}
