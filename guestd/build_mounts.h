/* guestd as the command that channel/mount_command.h describes. */
#pragma once

#include "channel/mount_command.h"

/* Takes the words after BUILD_MOUNTS_COMMAND, and gives the exit status. */
int build_mounts_main(int count, char **words);
