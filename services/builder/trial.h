/* Tries a release before it gets its name. */
#pragma once

#include "json/json.h"

/*
 * Makes a sandbox of the release, which has that config, and fails if its start command does. This also
 * leaves the node with the base snapshot, so that the first real create is a fast one.
 */
int trial_run(const char *digest, const json_t *config, struct error *err);
