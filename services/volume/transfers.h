/*
 * The work that the bus asks for. A request is repeated for as long as it is wanted: repeats join the
 * transfer that is under way, or get its result for a while afterwards, and one that nobody asks
 * for any more is given up.
 */
#pragma once

#include "base/base.h"
#include "node.pb-c.h"

int transfers_listen(struct error *err);
/* `err` may be NULL. */
void transfers_reply(const char *subject, Berth__TransferReply message, const struct error *err);
/* An upload that a newer one replaces, or whose snapshot is deleted, must write nothing more. */
void transfers_cancel_uploads(const char *image_id);
