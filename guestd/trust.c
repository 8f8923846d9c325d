#include "trust.h"

#include "base/fs.h"
#include "base/text.h"

static void add_to(const char *path, const char *pem, int flags) {
    AUTO_BYTES struct bytes content = {0};
    if (file_read(path, 16 * MIB, &content, &(struct error){0}) == 0 &&
        memmem(content.data, content.size, pem, strlen(pem)))
        return;
    if (flags & O_CREAT)
        dir_make_parents(path);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC | O_NONBLOCK | flags, 0644);
    bool mid_line = flags & O_APPEND && content.size && content.data[content.size - 1] != '\n';
    if (fd >= 0 && write_all(fd, "\n", mid_line) == 0)
        (void)write_all(fd, pem, strlen(pem));
}

void trust_install(const char *root_pem) {
    add_to(TRUSTED_ROOT, root_pem, O_CREAT | O_TRUNC);
    add_to(TRUSTED_BUNDLE, root_pem, O_CREAT | O_APPEND);
    /* Fedora's and its relatives', and Alpine's. */
    add_to("/etc/pki/tls/certs/ca-bundle.crt", root_pem, O_APPEND);
    add_to("/etc/ssl/cert.pem", root_pem, O_APPEND);
}
