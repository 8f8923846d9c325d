/* berth template build, import, pull and logs. */
#pragma once

#include "cli.h"

int template_build(const struct arguments *arguments, struct error *err);
int template_import(const struct arguments *arguments, struct error *err);
int template_logs(const struct arguments *arguments, struct error *err);
int template_pull(const struct arguments *arguments, struct error *err);

/* Of a template or an image. It shows the pull's log. */
int pull_if_missing(const struct arguments *arguments, const char *name, struct error *err);
/* Shows a build's log on stderr until it ends, and fails if the build does. */
int build_show(const char *id, struct error *err);
