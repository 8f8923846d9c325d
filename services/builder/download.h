/*
 * ADD of a URL or a git repository. The curl and git of `base` fetch it, in a sandbox of its own that has the
 * build's network policy and credentials. So the gateway decides what it reaches, and nothing that a server
 * sends is read outside a VM.
 */
#pragma once

#include "copy.h"
#include "remote_source.h"

/* As a step of the stage. `copy` has all but the source. One that is not pinned is fetched for every build.
 */
int download_and_copy(struct stage *stage, const struct remote_source *remote, struct copy copy,
                      struct error *err);
