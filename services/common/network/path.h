/*
 * A request's path against a rule's prefix. Pure. The path is passed on as it came, and servers differ in
 * how they read one, so each test takes the reading that is worst for the guest. Both ignore a query.
 */
#pragma once

#include "base/base.h"

/* It is the prefix or lies below it, by whole segments, however a server reads it. */
bool path_surely_under(const char *path, const char *prefix);
/* Some server could read it as starting with the prefix. */
bool path_possibly_under(const char *path, const char *prefix);
