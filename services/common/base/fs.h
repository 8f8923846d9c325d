/* Files. All of these block, so a service calls them from a worker, at start, or on /proc and /sys. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"

/* A path by value. One that is too long becomes empty, which no call accepts. */
struct path {
    char text[PATH_MAX];
};
struct path path_of(const char *format, ...) PRINTF(1, 2);
#define PATH(...) (path_of(__VA_ARGS__).text)

DEFINE_CLEANUP(DIR, closedir)
#define AUTO_DIR AUTO(closedir_at)
DIR *dir_open_at(int parent, const char *name);
/* A directory by openat2(2) with those RESOLVE_ flags, through no magic link; "" is `root`. -1 with errno. */
int dir_open_resolved(int root, const char *path, int flags, uint64_t resolve);
/* Skips "." and "..". A NULL directory has no entries. */
struct dirent *dir_next(DIR *dir);
#define DIR_FOREACH(entry, dir) for (struct dirent * entry; (entry = dir_next(dir));)

/* These return -errno. Past its end, a file reads as zeros. */
int write_all(int fd, const void *data, size_t size);
int write_at(int fd, const void *data, size_t size, uint64_t offset);
int read_at(int fd, void *data, size_t size, uint64_t offset);
int punch_hole(int fd, uint64_t offset, uint64_t size);

/* The whole file, followed by a NUL that `size` leaves out. -EFBIG past `limit`. */
int file_read(const char *path, size_t limit, struct bytes *out, struct error *err);
/* The first line of a small file, or NULL. */
char *file_read_line(const char *path);
/* The number after `label` at the start of a line, as in /proc/meminfo; -1 if there is none. */
int64_t file_read_field(const char *path, const char *label);
/* One write to a file that exists, as /proc and /sys want it. */
int file_put(const char *path, const char *text, struct error *err);

/* Replaces a file in one step. With `durable`, the new one survives a power cut. */
int file_replace(const char *path, const void *data, size_t size, mode_t mode, bool durable,
                 struct error *err);
/* Makes a file or directory, and its name, durable. */
int file_sync(const char *path, struct error *err);

/* A new file with the same content: a reflink where that works, else a sparse copy. */
int file_clone(const char *from, const char *to, mode_t mode, struct error *err);

/* The same into an empty file. Returns -errno. */
int file_clone_into(int from, int to);

/* Succeeds if the directory exists. The mode is set either way, whatever the umask. */
int dir_make(const char *path, mode_t mode, struct error *err);
/* Those above `path`, as far as it can. */
void dir_make_parents(const char *path);
/* Follows no link and enters no other mount. A path that is missing has been removed. */
int tree_remove(const char *path, struct error *err);

/* The full path of a program, given by path or by its name on PATH; NULL if there is none. */
char *program_find(const char *name);
