/*
 * Serves a stream with straight-line code on a thread, for work on files: the workload can make
 * any file system call block, and that must hold up nothing else.
 */
#pragma once

#include "account.h"
#include "dispatch.h"

struct job;

/*
 * Runs file_perform() on a copy of the request, with the permissions of `user`, who is as for account_find().
 * Ends the stream with `done`, or with its error; an errno is explained.
 */
int job_start(struct stream *stream, const Berth__Guest__File *request, const char *user, struct error *err);

/* The rest are for the job's own thread. */

const Berth__Guest__File *job_request(const struct job *job);

/* For the caller to free: the path as text, inside the account's home if it is relative. */
int job_path(const struct job *job, ProtobufCBinaryData path, char **out, struct error *err);

/* These wait while the other side is behind, and fail once the caller has gone. */
int job_send(struct job *job, const Berth__Guest__Response *response, struct error *err);
/* Data is gathered into messages, of which the last goes when the job has succeeded. */
int job_send_data(void *job, const void *data, size_t size, struct error *err);
/* The same without a copy: where the next bytes go, and how many fit. job_add_data() says how many came. */
ssize_t job_await_room(struct job *job, uint8_t **room, struct error *err);
void job_add_data(struct job *job, size_t size);
/* The next bytes that the caller sent, which last until the next call; 0 after the last. */
ssize_t job_receive_data(void *job, const void **data, struct error *err);

/* Fails once the caller has gone. */
int job_check(struct job *job, struct error *err);
