/* berth template build, import and logs. */
#pragma once

#include "cli.h"

int template_build(const struct arguments *arguments, struct error *err);
int template_import(const struct arguments *arguments, struct error *err);
int template_logs(const struct arguments *arguments, struct error *err);
