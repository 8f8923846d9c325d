#include "tracked.h"

#include "base/fs.h"
#include "base/text.h"

#define PIECE (64 * KIB)
#define UNSHARED_TAIL ((size_t)5)
#define INDEX_MAX (256 * MIB)

/* git writes each path with a NUL after it. Version 4 leaves out what it shares with the path before. */
static bool index_has(int repository, const char *path) {
    AUTO_CLOSE int fd = openat(repository, "index", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_FREE char *piece = checked(malloc(PIECE + PATH_MAX));
    char head[8];
    if (pread(fd, head, sizeof head, 0) == sizeof head && head[7] == 4)
        path += strlen(path) - MIN(strlen(path), UNSHARED_TAIL);
    ssize_t size;
    for (size_t at = 0; at < INDEX_MAX && (size = pread(fd, piece, PIECE + PATH_MAX, (off_t)at)) > 0;
         at += PIECE)
        if (memmem(piece, size, path, strlen(path) + 1))
            return true;
    return false;
}

/* In a submodule or a second work tree, .git is a file that names the directory. */
static int open_repository(const char *top) {
    AUTO_FREE char *own = xasprintf("%s/.git", top), *line = file_read_line(own);
    const char *named = line ? skip_prefix(line, "gitdir: ") : NULL;
    return open(!named          ? own
                : *named == '/' ? named
                                : PATH("%s/%s", top, named),
                O_PATH | O_DIRECTORY | O_CLOEXEC);
}

bool git_tracks(const char *path) {
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/')) {
        AUTO_FREE char *top = xmemdup(path, slash - path);
        AUTO_CLOSE int repository = open_repository(top);
        /* In this order: a checkout writes the files, and then renames its lock to be the index. */
        if (repository >= 0 &&
            (faccessat(repository, "index.lock", F_OK, 0) == 0 || index_has(repository, slash + 1)))
            return true;
    }
    return false;
}
