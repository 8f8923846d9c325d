/* Calls into a build's sandbox. */
#pragma once

#include "base/fs.h"
#include "client/client.h"
#include "spool.h"
#include "tar/layer.h"

/* A path of the API for a file of the sandbox, as root. */
struct path guest_route(const char *sandbox_id, const char *route, const char *path);

int guest_upload(const char *route, struct extent content, struct error *err);
/* Appends to `content`. */
int guest_download(const char *route, struct extent *content, struct error *err);
/* Small files, from and to memory. A NUL follows what is read. */
int guest_write_file(const char *sandbox_id, const char *path, mode_t mode, struct bytes content,
                     struct error *err);
int guest_read_file(const char *sandbox_id, const char *path, size_t limit, struct bytes *out,
                    struct error *err);
/* Appends a layer with that path of the disk, and what `include` matches below it; with "" all. */
int guest_read_layer(const char *sandbox_id, const char *path, const char *include, struct extent *archive,
                     struct error *err);
int guest_write_layer(const char *sandbox_id, enum layer_mode mode, struct extent archive, struct error *err);

struct resolved {
    /* As path_clean() gives it, and with no link in it. The caller frees it, also after a failure. */
    char *path;
    /* How much of it exists, and whether that is a directory. */
    size_t existing_length;
    bool is_directory;
};
int guest_resolve(const char *sandbox_id, const char *path, struct resolved *out, struct error *err);

/* Takes the API's command, reports its output, and fails unless it exits with 0. Nothing that it started
 * outlives it. */
int guest_run(const char *sandbox_id, const json_t *command, struct error *err);
