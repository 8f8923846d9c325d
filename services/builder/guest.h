/* Calls into a build's sandbox. */
#pragma once

#include "base/fs.h"
#include "client/client.h"
#include "spool.h"

/* A path of the API for a file of the sandbox, as root. */
struct path guest_route(const char *sandbox_id, const char *route, const char *path);

int guest_upload(const char *route, struct extent content, struct error *err);
/* Appends to `content`. */
int guest_download(const char *route, struct extent *content, struct error *err);
/* Follows links. The entry is the API's, and the caller frees it. */
int guest_stat(const char *sandbox_id, const char *path, json_t **entry, struct error *err);

/* Takes the API's command, reports its output, and fails unless it exits with 0. Nothing that it started
 * outlives it. */
int guest_run(const char *sandbox_id, const json_t *command, struct error *err);
