/* Makes one base snapshot: fetch the template, boot it, use it a little, and save it. */
#pragma once

#include "base/loop.h"
#include "common.pb-c.h"

/* The arguments must last until `done`, which runs later, once. */
void base_build(const char *base_id, const char *template_digest, const Berth__Resources *resources,
                done_fn *done, void *ctx);
