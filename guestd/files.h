/* Requests about files. Each runs as a job. */
#pragma once

#include <sys/stat.h>

#include "job.h"

serve_fn serve_file;

/* Serve the requests of that name. `path` is absolute. */
typedef int file_fn(struct job *job, const Berth__Guest__File *request, const char *path, struct error *err);
file_fn file_read_content, file_write_content, file_read_archive, file_write_archive, file_write_layer,
    file_list, file_watch;

/* Sends the entry of `path`, without following a link at its end. */
int file_send_entry(struct job *job, const char *path, struct error *err);
/* Like mkdir -p. */
int file_make_directories(const char *path, struct error *err);
/* For the caller to free. */
char *path_join(const char *directory, const char *name);
