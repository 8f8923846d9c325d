/* Applies what nodes say has become of their sandboxes. */
#pragma once

#include "sandboxes.h"
#include "verdict.h"

int reports_listen(struct error *err);

enum verdict sandbox_verdict(const struct sandbox *sandbox, const char *node_id, struct standing reported);
