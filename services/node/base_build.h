/* Makes one base snapshot: fetch the template, boot it, run its start command, use it a little, and save it.
 */
#pragma once

#include "capture.h"
#include "node.pb-c.h"

/* `done` runs later, once. */
void base_build(const Berth__SandboxSpec *spec, image_fn *done, void *ctx);
