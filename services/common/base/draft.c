#include "base/draft.h"

#include <stdio.h>

#include "base/fs.h"

int draft_open(struct draft *draft, int directory) {
    *draft = (struct draft){.directory = directory, .fd = -1};
    /* Naming it later goes through /proc. */
    if (access("/proc/self/fd", F_OK) == 0)
        draft->fd = openat(directory, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (draft->fd >= 0)
        return 0;
    struct id name = id_new(DRAFT_PREFIX);
    if ((draft->fd = openat(directory, name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return -1;
    draft->temporary = name;
    return 0;
}

static int give_name(const struct draft *draft, const char *name) {
    return linkat(AT_FDCWD, PATH("/proc/self/fd/%d", draft->fd), draft->directory, name, AT_SYMLINK_FOLLOW);
}

int draft_commit(struct draft *draft, const char *name, mode_t mode) {
    if (fchmod(draft->fd, mode) < 0)
        return -1;
    if (!*draft->temporary.text) {
        if (give_name(draft, name) == 0)
            return 0;
        /* A link cannot replace a name, and only a name can be renamed. */
        struct id temporary = id_new(DRAFT_PREFIX);
        if (errno != EEXIST || give_name(draft, temporary.text) < 0)
            return -1;
        draft->temporary = temporary;
    }
    if (renameat(draft->directory, draft->temporary.text, draft->directory, name) < 0)
        return -1;
    draft->temporary.text[0] = '\0';
    return 0;
}

void draft_done(struct draft *draft) {
    if (*draft->temporary.text)
        (void)unlinkat(draft->directory, draft->temporary.text, 0);
    close_at(&draft->fd);
}
