/* Requests about files. Each runs as a job. */
#pragma once

#include <sys/stat.h>

#include "job.h"

/* ext4 keeps a file's extended attributes in one block. */
#define ATTRIBUTE_BYTES 4096

serve_fn serve_file;
/* On the job's thread. */
int file_perform(struct job *job, const Berth__Guest__File *request, struct error *err);

/* Serve the requests of that name. `path` is absolute. */
typedef int file_fn(struct job *job, const Berth__Guest__File *request, const char *path, struct error *err);
file_fn file_read_content, file_write_content, file_read_archive, file_write_archive, file_read_layer,
    file_write_layer, file_list, file_watch, file_keep_watch, file_poll_watch;

/* The entry of `path`, without following a link at its end; for the caller to free. NULL on failure. */
Berth__Guest__Entry *file_entry(struct job *job, const char *path, struct error *err);
int file_send_entry(struct job *job, const char *path, struct error *err);
/* Replaces the attributes that entries show as `metadata`. -1 with errno. */
int file_set_metadata(int fd, Berth__Pair *const *pairs, size_t count);
int file_require_regular(const struct stat *status, const char *path, struct error *err);
/* Whether it is in /proc, /sys or their like, where files stand for the kernel's settings. */
bool file_is_virtual(const char *path);

/* -1 with errno. */
int file_sync_fd(int fd);
/* The names in a directory; those in the one that holds `path`; and a directory's whole file system. */
int file_sync_directory(const char *path, struct error *err);
int file_sync_parent(const char *path, struct error *err);
int file_sync_all(const char *directory, struct error *err);

/* Like mkdir -p. With `durable`, what it makes is synced. */
int file_make_directories(const char *path, bool durable, struct error *err);
/* For the caller to free. */
char *path_join(const char *directory, const char *name);
