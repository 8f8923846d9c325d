/*
 * Undoes a body's Content-Encoding, a piece at a time. Pure.
 *
 * Output is made only as it is read, so a small body that unpacks to a huge one takes no more memory than any
 * other: its window, which is at most 16 MiB.
 */
#pragma once

#include "base/loop.h"

struct decoder;

/* For gzip, x-gzip, deflate, br or zstd, in any letter case. NULL for any other. */
struct decoder *decoder_new(const char *coding);
/* Takes NULL. */
void decoder_free(struct decoder *decoder);

/* The caller bounds the backlog, which is what has been fed and not yet decoded. */
void decoder_feed(struct decoder *decoder, const void *data, size_t size);
size_t decoder_backlog(const struct decoder *decoder);

/* The count of bytes; 0 if it needs more input; or -EBADMSG, from then on, if the input is damaged. */
ssize_t decoder_read(struct decoder *decoder, uint8_t *out, size_t room);
/* The last read gave 0, and nothing has been fed since. */
bool decoder_is_drained(const struct decoder *decoder);
/* Of one that is drained: whether the body may end here. An empty one may. */
bool decoder_is_whole(const struct decoder *decoder);
