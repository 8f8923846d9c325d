/* The value of --chmod. Pure. */
#pragma once

#include <sys/stat.h>

#include "base/base.h"

/* Changes the permissions in *mode, which has the file's type too, as chmod(1) does with no umask. False if
 * the text is neither octal nor symbolic. */
bool mode_apply(const char *text, mode_t *mode);
