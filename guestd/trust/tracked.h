/* A store that is in a user's repository must not change, or the change would be committed. */
#pragma once

#include "base/base.h"

/* Whether a git work tree above has `path` in its index, or is being checked out. */
bool git_tracks(const char *path);
