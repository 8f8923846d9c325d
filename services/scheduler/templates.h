/* Templates: the names and tags of releases. */
#pragma once

#include "commands.h"

command_fn command_put_template, command_delete_template, command_prune_builds;

/* Blocks. */
int template_add_built_in(const char *name, const char *digest, const char *disk_mib, struct error *err);
