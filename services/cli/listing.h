/* Prints what the API has answered: as it is with --json, and otherwise as a table. */
#pragma once

#include "cli.h"

/* `columns` is words such as "MEMORY=usage.memory_mib". `items` is a list, or one object. */
void print_listing(const struct arguments *arguments, const json_t *items, const char *columns);
