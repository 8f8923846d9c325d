#include "transfer.h"

#include <sys/wait.h>

#include "base/clock.h"
#include "base/fs.h"
#include "tar/tar.h"

enum {
    PROGRESS_MS = 200,
    STALL_S = 600,
    PIPE_CHUNK = 64 * 1024
};

/* ---- Progress ---- */

static void show_progress(const struct transfer *transfer, curl_off_t total, const char *end) {
    double mib = (double)transfer->done / MIB,
           seconds = (double)MAX(clock_monotonic_ms() - transfer->started_at, 1) / 1000;
    char share[16] = "";
    if (total > 0)
        FORMAT(share, "  %3d%%", (int)((double)transfer->done * 100 / (double)total));
    AUTO_FREE char *label = text_printable(transfer->label);
    (void)fprintf(stderr, "\r%.40s  %.1f MiB%s  %.1f MiB/s\033[K%s", label, mib, share, mib / seconds, end);
}

static int on_progress(void *arg, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up) {
    struct transfer *transfer = arg;
    transfer->done = up ?: down;
    if (clock_monotonic_ms() - transfer->shown_at >= PROGRESS_MS) {
        transfer->shown_at = clock_monotonic_ms();
        show_progress(transfer, up ? up_total : down_total, "");
    }
    return 0;
}

/* ---- The child ---- */

static int write_to_pipe(void *fd, const void *data, size_t size, struct error *err) {
    return write_all(*(int *)fd, data, size) < 0 ? error_errno(err, "the transfer stopped") : 0;
}

static ssize_t read_from_pipe(void *fd, const void **data, struct error *err) {
    static uint8_t buffer[PIPE_CHUNK];
    *data = buffer;
    ssize_t got = read(*(int *)fd, buffer, sizeof buffer);
    return got < 0 ? error_errno(err, "the transfer stopped") : got;
}

static int unpack(int directory, int fd, struct error *err) {
    /* What a sandbox made gets no set-id bit here, and no permission that this user would not give. */
    mode_t mask = umask(0);
    umask(mask);
    int r = tar_unpack(directory, 0777 & ~mask, read_from_pipe, &fd, err);
    while (r == 0 && read_from_pipe(&fd, &(const void *){NULL}, err) > 0)
        continue;
    return r;
}

int transfer_use_directory(struct transfer *transfer, const char *path, bool packs,
                           const struct ignore *ignored, struct error *err) {
    AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int ends[2], report[2];
    if (directory < 0 || pipe2(ends, O_CLOEXEC) < 0 || pipe2(report, O_CLOEXEC) < 0 ||
        (transfer->child = fork()) < 0)
        return error_errno(err, "%s", path);
    close_at(&ends[(transfer->child == 0) != packs]);
    if (transfer->child == 0) {
        if ((ignored ? tar_pack_layer(directory, "", ignored, write_to_pipe, &ends[1], err)
             : packs ? tar_pack(directory, write_to_pipe, &ends[1], err)
                     : unpack(directory, ends[0], err)) < 0)
            (void)write_all(report[1], err, sizeof *err);
        _exit(err->code < 0);
    }
    close_at(&report[1]);
    transfer->fd = ends[!packs];
    transfer->report_fd = report[0];
    return 0;
}

static int await_child(struct transfer *transfer, struct error *err) {
    if (!transfer->child)
        return 0;
    int status = 0;
    close_at(&transfer->fd);
    (void)waitpid(TAKE_AS(transfer->child, 0), &status, 0);
    AUTO_CLOSE int report = transfer->report_fd;
    if (status != 0 && read(report, err, sizeof *err) != sizeof *err)
        error_set(err, -EIO, "the archive's process was killed");
    return status == 0 ? 0 : err->code;
}

/* ---- The request ---- */

static size_t on_upload(char *buffer, size_t unit, size_t size, void *arg) {
    struct transfer *transfer = arg;
    ssize_t got = read(transfer->fd, buffer, size);
    if (got < 0)
        error_errno(&transfer->local_error, "cannot read %s", transfer->label);
    /* The body may end only once the archive is known to be whole. */
    return got < 0 || (got == 0 && await_child(transfer, &transfer->local_error) < 0) ? CURL_READFUNC_ABORT
                                                                                      : (size_t)got;
}

static int on_download(void *arg, const void *data, size_t size, struct error *err) {
    struct transfer *transfer = arg;
    if (write_all(transfer->fd, data, size) == 0)
        return 0;
    return await_child(transfer, err) ?: error_errno(err, "cannot write %s", transfer->label);
}

int transfer_run(struct transfer *transfer, const char *method, const char *route, off_t size,
                 json_t **answer, struct error *err) {
    AUTO(request_done) struct request request = {0};
    bool uploads = !streq(method, "GET");
    int r = request_prepare(&request, method, route, NULL, err);
    if (r == 0) {
        if (transfer->header)
            request_add_header(&request, "%s", transfer->header);
        if (uploads)
            request_set_upload(&request, on_upload, transfer, size);
        /* An upload of unknown size waits for its source, which may be silent for any time. */
        if (!uploads || size >= 0) {
            (void)curl_easy_setopt(request.curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
            (void)curl_easy_setopt(request.curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_S);
        }
        (void)curl_easy_setopt(request.curl, CURLOPT_XFERINFOFUNCTION, on_progress);
        (void)curl_easy_setopt(request.curl, CURLOPT_XFERINFODATA, transfer);
        (void)curl_easy_setopt(request.curl, CURLOPT_NOPROGRESS, (long)!transfer->shows_progress);
        transfer->started_at = transfer->shown_at = clock_monotonic_ms();
        r = uploads ? request_result(&request, curl_easy_perform(request.curl), answer, err)
                    : request_stream(&request, on_download, transfer, err);
        if (transfer->shows_progress && (r == 0 || transfer->shown_at > transfer->started_at))
            show_progress(transfer, r == 0 ? transfer->done : 0, "\n");
    }
    /* What failed here is the cause, and the broken transfer only its effect. The reverse holds for the
     * child. */
    if (transfer->local_error.code < 0)
        *err = transfer->local_error;
    struct error child_error;
    if (await_child(transfer, &child_error) < 0 && r == 0)
        return error_set(err, child_error.code, "%s", child_error.message);
    return r < 0 ? err->code : 0;
}
