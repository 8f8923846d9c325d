#include "job.h"

#include <linux/capability.h>
#include <pthread.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utlist.h>

#include "base/text.h"
#include "base/workers.h"
#include "files.h"

/*
 * The thread makes only what its stream has credit for, so a job whose reader has stalled holds no data.
 * The inbox is refilled once it is half empty, so that the two threads take turns in long stretches.
 */
enum {
    JOBS_MAX = 256,
    LETTER_COST = 64
};

struct letter {
    struct bytes bytes;
    struct letter *prev, *next;
};

struct mailbox {
    struct letter *letters;
    size_t size;
};

struct job {
    /* The loop's. The stream is NULL once the caller has gone. */
    struct stream *stream;
    bool finished;
    struct error result;

    /* The thread's. */
    Berth__Guest__File *request;
    Berth__Guest__Request *received;
    char user[64];
    struct account account;
    /* The next message of data, while it is being filled. */
    struct bytes piece;
    size_t piece_room;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct mailbox inbox, outbox;
    /* The stream's, as of the last pump. */
    size_t credit, chunk, backlog_max;
    bool cancelled, pump_posted;
};

static size_t job_count;

static void put(struct mailbox *mailbox, struct bytes bytes) {
    struct letter *letter = NEW(struct letter);
    letter->bytes = bytes;
    DL_APPEND(mailbox->letters, letter);
    mailbox->size += bytes.size + LETTER_COST;
}

/* No data if it is empty. */
static struct bytes take(struct mailbox *mailbox) {
    AUTO_FREE struct letter *letter = mailbox->letters;
    if (!letter)
        return (struct bytes){0};
    DL_DELETE(mailbox->letters, letter);
    mailbox->size -= letter->bytes.size + LETTER_COST;
    return letter->bytes;
}

/* ---- The loop's side ---- */

static void job_free(struct job *job) {
    while (job->inbox.letters || job->outbox.letters)
        free(take(job->inbox.letters ? &job->inbox : &job->outbox).data);
    bytes_done(&job->piece);
    pb_free(job->request);
    pb_free(job->received);
    free(job);
    job_count--;
}

static void copy_limits(struct job *job) {
    job->credit = stream_credit(job->stream);
    job->chunk = stream_chunk(job->stream);
    job->backlog_max = stream_backlog_max(job->stream);
}

/* May free the job, but only after its thread has finished, and with it the posts that it made. */
static void pump(void *arg) {
    struct job *job = arg;
    pthread_mutex_lock(&job->lock);
    job->pump_posted = false;
    while (job->stream && job->outbox.letters && stream_writable(job->stream)) {
        AUTO_BYTES struct bytes message = take(&job->outbox);
        stream_send_packed(job->stream, message.data, message.size);
    }
    if (job->stream)
        copy_limits(job);
    bool hold = job->inbox.size >= job->backlog_max, wake = job->outbox.size < job->credit;
    bool delivered = !job->outbox.letters;
    pthread_mutex_unlock(&job->lock);
    if (wake)
        pthread_cond_signal(&job->changed);

    if (job->stream)
        stream_hold(job->stream, hold);
    if (job->finished && job->stream && delivered)
        respond_end(TAKE(job->stream), job->result.code < 0 ? &job->result : NULL);
    if (job->finished && !job->stream)
        job_free(job);
}

static void on_message(void *arg, const void *data, size_t size) {
    struct job *job = arg;
    pthread_mutex_lock(&job->lock);
    put(&job->inbox, (struct bytes){xmemdup(data, size), size});
    pthread_mutex_unlock(&job->lock);
    pthread_cond_signal(&job->changed);
    pump(job);
}

static void on_closed(void *arg, const struct error *err) {
    struct job *job = arg;
    job->stream = NULL;
    pthread_mutex_lock(&job->lock);
    job->cancelled = true;
    pthread_mutex_unlock(&job->lock);
    pthread_cond_signal(&job->changed);
    pump(job);
}

/* The API's code for what a file system call can say. */
static int explain(struct error *err) {
    switch (-err->code) {
    case ENOSPC:
    case EDQUOT:
        return error_set(err, ERR_FAILED_PRECONDITION, "the disk is full: %s", err->message);
    case EPERM:
    case EROFS:
        return ERR_FORBIDDEN;
    case ENOTEMPTY:
        return ERR_CONFLICT;
    case EISDIR:
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case EXDEV:
        return ERR_INVALID_REQUEST;
    case EINVAL:
    case -ERR_UNAUTHORIZED:
    case ENOENT:
    case EACCES:
    case EEXIST:
        return err->code;
    default:
        return ERR_FAILED_PRECONDITION;
    }
}

static void on_finished(void *arg, const struct error *err) {
    struct job *job = arg;
    job->finished = true;
    if (err) {
        job->result = *err;
        job->result.code = explain(&job->result);
    }
    pump(job);
}

/* ---- The thread's side ---- */

/* setfsuid() has dropped those that concern files. */
static void regain_capabilities(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) < 0)
        return;
    for (size_t i = 0; i < COUNT(sets); i++)
        sets[i].effective = sets[i].permitted;
    (void)syscall(SYS_capset, &header, sets);
}

static int send_piece(struct job *job, struct error *err);

static int work(void *arg, struct error *err) {
    /* Each of these changes only the calling thread. */
    static _Thread_local bool is_root = true;
    struct job *job = arg;
    if (!is_root)
        (void)setfsuid(0);
    if ((job->request->e2b ? account_find_for_e2b : account_find)(job->user, &job->account, err) < 0)
        return err->code;
    bool was_root = TAKE_AS(is_root, job->account.uid == 0 && job->account.gid == 0);
    if (!was_root || !is_root) {
        (void)syscall(SYS_setgroups, job->account.group_count, job->account.groups);
        (void)setfsgid(job->account.gid);
        (void)setfsuid(job->account.uid);
    }
    if (job->request->e2b && job->account.uid != 0)
        regain_capabilities();
    return file_perform(job, job->request, err) ?: send_piece(job, err);
}

int job_start(struct stream *stream, const Berth__Guest__File *request, const char *user, struct error *err) {
    static const struct stream_handler HANDLER = {on_message, pump, on_closed, .sends_later = true};
    static struct workers *workers;
    workers = workers ?: workers_new(JOBS_MAX, JOBS_MAX);
    if (job_count >= JOBS_MAX)
        return error_set(err, ERR_RATE_LIMITED, "the sandbox already serves %d file calls", JOBS_MAX);
    job_count++;
    struct job *job = NEW(struct job);
    *job = (struct job){.stream = stream,
                        .request = pb_copy(&request->base),
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER};
    FORMAT(job->user, "%s", user);
    copy_limits(job);
    stream_set_handler(stream, &HANDLER, job);
    workers_run(workers, work, on_finished, job);
    return 0;
}

const Berth__Guest__File *job_request(const struct job *job) {
    return job->request;
}

int job_path(const struct job *job, ProtobufCBinaryData path, char **out, struct error *err) {
    AUTO_FREE char *text = pb_text(path);
    if (!text || !*text)
        return error_set(err, -EINVAL, "a path must not be empty or hold a NUL");
    AUTO_FREE char *whole = account_path(&job->account, text);
    AUTO_FREE char *clean = job->request->e2b ? path_clean(whole) : NULL;
    *out = clean ? xasprintf("/%s", clean) : TAKE(whole);
    return 0;
}

/* These three under the lock. */
static void await_credit(struct job *job) {
    while (job->outbox.size >= job->credit && !job->cancelled)
        pthread_cond_wait(&job->changed, &job->lock);
}

static void ask_for_pump(struct job *job) {
    if (!TAKE_AS(job->pump_posted, true))
        loop_post(pump, job);
}

static int status(const struct job *job, struct error *err) {
    return job->cancelled ? error_set(err, -ECANCELED, "the caller has gone") : 0;
}

int job_check(struct job *job, struct error *err) {
    pthread_mutex_lock(&job->lock);
    int r = status(job, err);
    pthread_mutex_unlock(&job->lock);
    return r;
}

int job_send(struct job *job, const Berth__Guest__Response *response, struct error *err) {
    struct bytes packed = pb_pack(&response->base);
    pthread_mutex_lock(&job->lock);
    await_credit(job);
    put(&job->outbox, packed);
    int r = status(job, err);
    bool post = !TAKE_AS(job->pump_posted, true);
    pthread_mutex_unlock(&job->lock);
    if (post)
        loop_post(pump, job);
    return r;
}

static int send_piece(struct job *job, struct error *err) {
    AUTO_BYTES struct bytes piece = TAKE_AS(job->piece, (struct bytes){0});
    Berth__Guest__Data data = BERTH__GUEST__DATA__INIT;
    data.bytes = pb_bytes(piece.data, piece.size);
    return piece.size ? job_send(job, GUEST_RESPONSE(DATA, data, &data), err) : 0;
}

ssize_t job_await_room(struct job *job, uint8_t **room, struct error *err) {
    if (job->piece.size == job->piece_room && send_piece(job, err) < 0)
        return err->code;
    if (!job->piece.data) {
        pthread_mutex_lock(&job->lock);
        await_credit(job);
        job->piece_room = job->chunk;
        int r = status(job, err);
        pthread_mutex_unlock(&job->lock);
        if (r < 0)
            return r;
        job->piece.data = checked(malloc(job->piece_room));
    }
    *room = job->piece.data + job->piece.size;
    return (ssize_t)(job->piece_room - job->piece.size);
}

void job_add_data(struct job *job, size_t size) {
    job->piece.size += size;
}

int job_send_data(void *job, const void *data, size_t size, struct error *err) {
    for (size_t done = 0; done < size;) {
        uint8_t *buffer = NULL;
        ssize_t room = job_await_room(job, &buffer, err);
        if (!buffer)
            return (int)room;
        size_t part = MIN(size - done, (size_t)room);
        memcpy(buffer, (const uint8_t *)data + done, part);
        job_add_data(job, part);
        done += part;
    }
    return 0;
}

ssize_t job_receive_data(void *arg, const void **data, struct error *err) {
    struct job *job = arg;
    while (!job->received || !job->received->data->last) {
        pthread_mutex_lock(&job->lock);
        while (!job->inbox.letters && !job->cancelled)
            pthread_cond_wait(&job->changed, &job->lock);
        bool was_half_full = job->inbox.size > job->backlog_max / 2;
        AUTO_BYTES struct bytes message = take(&job->inbox);
        if (was_half_full && job->inbox.size <= job->backlog_max / 2)
            ask_for_pump(job);
        int r = status(job, err);
        pthread_mutex_unlock(&job->lock);
        if (r < 0)
            return r;

        AUTO_PB Berth__Guest__Request *next =
            pb_unpack(&berth__guest__request__descriptor, message.data, message.size);
        if (!next || next->kind_case != BERTH__GUEST__REQUEST__KIND_DATA)
            return error_set(err, -EINVAL, "only data belongs on this stream");
        pb_free(job->received);
        job->received = TAKE(next);
        *data = job->received->data->bytes.data;
        if (job->received->data->bytes.len > 0)
            return (ssize_t)job->received->data->bytes.len;
    }
    return 0;
}
