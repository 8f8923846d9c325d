/* The manual page, shell completion and an example settings file, made from the tables that the program runs
 * on. */
#pragma once

#include "cli.h"

/* Ends with NULL. */
extern const struct command *const COMMANDS[];
extern const struct command command_generate;
