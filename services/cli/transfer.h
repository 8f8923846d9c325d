/* One request whose body or answer is a file, with progress. A directory goes as tar, which a child process
 * packs or unpacks on the other end of a pipe. */
#pragma once

#include "client/client.h"
#include "tar/ignore.h"

/* Starts out zeroed. */
struct transfer {
    /* Where the bytes come from or go to. It is borrowed, unless it leads to a child. */
    int fd;
    const char *label;
    bool shows_progress;
    /* A header line, or NULL. */
    const char *header;

    /* The child on the other end of `fd`, or 0; and where it leaves its error. */
    pid_t child;
    int report_fd;
    struct error local_error;
    int64_t started_at, shown_at;
    curl_off_t done;
};

/* With `ignored` it packs a build's context, as a layer. */
int transfer_use_directory(struct transfer *transfer, const char *path, bool packs,
                           const struct ignore *ignored, struct error *err);
/* GET downloads, and any other method uploads: `size` bytes, or with -1 all. `answer` may be NULL. */
int transfer_run(struct transfer *transfer, const char *method, const char *route, off_t size,
                 json_t **answer, struct error *err);
