/* Requests about files. Each runs as a job. */
#pragma once

#include <sys/stat.h>

#include "job.h"

serve_fn serve_file;
/* On the job's thread. */
int file_perform(struct job *job, const Berth__Guest__File *request, struct error *err);

/* Serve the requests of that name. `path` is absolute. */
typedef int file_fn(struct job *job, const Berth__Guest__File *request, const char *path, struct error *err);
file_fn file_read_content, file_write_content, file_read_archive, file_write_archive, file_write_layer,
    file_list, file_watch, file_keep_watch, file_poll_watch;

/* The entry of `path`, without following a link at its end; for the caller to free. NULL on failure. */
Berth__Guest__Entry *file_entry(struct job *job, const char *path, struct error *err);
int file_send_entry(struct job *job, const char *path, struct error *err);
/* Replaces the attributes that entries show as `metadata`. -1 with errno. */
int file_set_metadata(int fd, Berth__Pair *const *pairs, size_t count);
/* Like mkdir -p. */
int file_make_directories(const char *path, struct error *err);
/* For the caller to free. */
char *path_join(const char *directory, const char *name);
