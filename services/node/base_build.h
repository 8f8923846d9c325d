/* Makes one base snapshot: fetch the template, boot it, use it a little, and save it. */
#pragma once

#include "capture.h"

/* `done` runs later, once. */
void base_build(const char *template_digest, const Berth__Resources *resources, image_fn *done, void *ctx);
