/* The --secret of a build, as `docker build` takes it. */
#pragma once

#include "base/text.h"
#include "json/json.h"

/* Reads each secret's file or variable, of up to `limit` bytes, into the build's options. */
int set_build_secrets(json_t *body, const struct strings *values, size_t limit, struct error *err);
